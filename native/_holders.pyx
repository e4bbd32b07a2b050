"""Whatever holds room or quota: workloads, holds, and Slices that are in the way."""

cimport cython

from slicewright.kernels._base cimport NONE, grown, records
from slicewright.kernels._quota_ledger cimport Charge

cdef Charge NOTHING = Charge(())


@cython.final
cdef class Tenants:
    def __init__(self, Hosts hosts, Ledger ledger):
        self.hosts, self.ledger = hosts, ledger
        self.rows = records(sizeof(Tenant), 8)
        self.charges, self.spare = [], []

    def add(self):
        """A tenant that holds nothing yet, and is never a victim."""
        cdef int tenant
        if self.spare:
            return self.spare.pop()
        tenant = self.count
        if tenant == self.rows.shape[0]:
            self.rows = grown(self.rows.base, tenant + 1)
        self.rows[tenant].queue = NONE
        self.charges.append(NOTHING)
        self.count += 1
        return tenant

    def remove(self, int tenant):
        self.hosts.vacate(tenant)
        self.set_charge(tenant, NONE, NOTHING)
        self.rows[tenant] = Tenant(NONE, 0, False, 0, False, 0, 0, 0, 0, 0, 0)
        self.spare.append(tenant)

    def make_preemptible(
        self, int tenant, *, bint evicting, priority, queued_at, started_at, saved_at, size, tie_break
    ):
        cdef Tenant* row = &self.rows[tenant]
        row.preemptible, row.evicting, row.priority, row.queued_at = True, evicting, priority, queued_at
        row.started_at, row.saved_at, row.size, row.tie_break = started_at, saved_at, size, tie_break

    def protect(self, int tenant):
        self.rows[tenant].preemptible = False

    def set_claims(self, int tenant, int claims):
        """A tenant that a hold has claimed is nobody else's victim."""
        self.rows[tenant].claims = claims

    def set_charge(self, int tenant, int queue, Charge charge):
        if not self.rows[tenant].lifts:
            self.ledger.book(self.rows[tenant].queue, self.charges[tenant], -1)
            self.ledger.book(queue, charge, 1)
        self.rows[tenant].queue = queue
        self.charges[tenant] = charge

    def charge(self, int tenant):
        return self.rows[tenant].queue, self.charges[tenant]

    def replace_ledger(self, Ledger ledger):
        """Start afresh: every tenant has to be charged again."""
        cdef int tenant
        self.ledger = ledger
        for tenant in range(self.count):
            self.rows[tenant].queue = NONE
            self.charges[tenant] = NOTHING

    def lift(self, tenants):
        """Take their room and quota away until `restore`. Lifts nest."""
        cdef int tenant
        for tenant in tenants:
            self.rows[tenant].lifts += 1
            if self.rows[tenant].lifts == 1:
                self.hosts.set_lifted(tenant, True)
                self.ledger.book(self.rows[tenant].queue, self.charges[tenant], -1)

    def restore(self, tenants):
        cdef int tenant
        for tenant in tenants:
            self.rows[tenant].lifts -= 1
            if self.rows[tenant].lifts == 0:
                self.hosts.set_lifted(tenant, False)
                self.ledger.book(self.rows[tenant].queue, self.charges[tenant], 1)

    def lifted(self, tenants):
        """For `with`: lifts them, and restores them on the way out."""
        return Lifted(self, tuple(tenants))


@cython.final
cdef class Lifted:
    cdef Tenants tenants
    cdef tuple lifted

    def __init__(self, Tenants tenants, tuple lifted):
        self.tenants, self.lifted = tenants, lifted

    def __enter__(self):
        self.tenants.lift(self.lifted)

    def __exit__(self, kind, error, traceback):
        self.tenants.restore(self.lifted)
