"""Compares the table of hosts with dictionaries that are summed afresh for every query."""

from collections import Counter, defaultdict
from random import Random

from slicewright.kernels import NONE, HolderTable, HostTable, QuotaLedger, ResourceVector
from slicewright.model.resources import MAX_QUANTITY
from tests.properties.families import seeds

ROWS, COLUMNS, HOLDERS = range(20), range(3), range(6)
MOST_ROOM = 2**30


class PlainHosts:
    """A plain Python equivalent of HostTable."""

    def __init__(self):
        self.capacity = defaultdict(Counter)
        self.allocations = defaultdict(Counter)
        self.assumed_gone = set()

    def present(self, row):
        return {
            holder: taken
            for (holder, at), taken in self.allocations.items()
            if at == row and +taken and holder not in self.assumed_gone
        }

    def free(self, row):
        allocations = self.present(row).values()
        return [self.capacity[row][column] - sum(each[column] for each in allocations) for column in COLUMNS]

    def room(self, row, entries):
        return max(0, min(MOST_ROOM, *(self.free(row)[column] // amount for column, amount in entries)))


def random_entries(rng, most):
    return [(column, rng.randint(1, most)) for column in rng.sample(COLUMNS, rng.randint(1, 3))]


def change_both(rng, hosts, twin):
    holder, row, dice = rng.choice(HOLDERS), rng.choice(ROWS), rng.random()
    if dice < 0.3:
        entries = random_entries(rng, 12)
        hosts.set_capacity(row, ResourceVector(entries))
        twin.capacity[row] = Counter(dict(entries))
    elif dice < 0.45:
        hosts.set_assumed_gone(holder, holder not in twin.assumed_gone)
        twin.assumed_gone ^= {holder}
    elif holder in twin.assumed_gone:
        return
    elif dice < 0.55:
        hosts.vacate(holder)
        for each in ROWS:
            twin.allocations[holder, each].clear()
    elif dice < 0.7 and (taken := +twin.allocations[holder, row]):
        returned = dict(rng.sample(sorted(taken.items()), rng.randint(1, len(taken))))
        hosts.occupy(holder, [row], ResourceVector(returned.items()), -1)
        twin.allocations[holder, row].subtract(returned)
    else:
        entries, rows, pods = random_entries(rng, 2), rng.choices(ROWS, k=4), rng.randint(1, 2)
        hosts.occupy(holder, rows, ResourceVector(entries), pods)
        for each in rows:
            twin.allocations[holder, each].update({column: pods * amount for column, amount in entries})


def test_hosts_agree_with_their_twin_after_every_change():
    for seed in seeds(8):
        rng, hosts, twin = Random(seed), HostTable(len(COLUMNS)), PlainHosts()
        for row in ROWS:
            hosts.set_cube_position(row, *divmod(row, 16))
        for step in range(60):
            change_both(rng, hosts, twin)
            row, asked, column = rng.choice(ROWS), random_entries(rng, 3), rng.choice(COLUMNS)
            free, present, where = [twin.free(each) for each in ROWS], twin.present(row), (seed, step)
            vacant = sum(1 << each for each in ROWS if free[each][0] >= 4)
            assert hosts.free_amounts()[: len(ROWS)].tolist() == free, where
            assert hosts.vacant_masks()[:2].tolist() == [vacant & 0xFFFF, vacant >> 16], where
            assert hosts.room(row, ResourceVector(asked)) == twin.room(row, asked), where
            assert hosts.rooms(ResourceVector(asked))[row] == twin.room(row, asked), where
            assert hosts.holders_on([row]) == set(present), where
            assert hosts.holders_on([row], column=column) == {t for t in present if present[t][column]}, where
            assert dict(hosts.allocations_on(row, [column])) == {t: (present[t][column],) for t in present}, (
                where
            )


def test_a_host_that_was_overbooked_past_64_bits_gets_all_its_room_back():
    hosts, everything = HostTable(1), ResourceVector([(0, MAX_QUANTITY)])
    hosts.set_capacity(0, ResourceVector([(0, 8)]))
    for holder in range(3):
        hosts.occupy(holder, [0, 0], everything, 1000)
    assert hosts.room(0, ResourceVector([(0, 1)])) == 0
    for holder in range(3):
        hosts.vacate(holder)
    assert hosts.room(0, ResourceVector([(0, 1)])) == 8


def test_a_new_resource_keeps_what_is_taken_of_the_others():
    hosts = HostTable(1)
    hosts.set_capacity(0, ResourceVector([(0, 8)]))
    hosts.occupy(0, [0], ResourceVector([(0, 3)]))
    hosts.add_resource()
    hosts.set_capacity(0, ResourceVector([(0, 8), (1, 2)]))
    assert hosts.free_amounts()[0].tolist() == [5, 2]


def test_assuming_gone_nests_and_a_removed_holder_starts_afresh():
    hosts, one = HostTable(1), ResourceVector([(0, 1)])
    hosts.set_capacity(0, ResourceVector([(0, 8)]))
    holders = HolderTable(hosts, QuotaLedger([NONE], 0))
    holder = holders.add()
    hosts.occupy(holder, [0], one, 3)
    with holders.assumed_gone([holder]):
        with holders.assumed_gone([holder]):
            assert hosts.holders_on([0], assumed_gone=True) == {holder}
        assert hosts.room(0, one) == 8
    assert hosts.room(0, one) == 5
    holders.remove(holder)
    assert (holders.add(), hosts.room(0, one), hosts.holders_on([0])) == (holder, 8, set())
