"""What `make bench-busy` measures, and the figure that each measure should reach."""

from typing import NamedTuple

POLICIES = {"classical": "Without fair sharing", "fair": "With fair sharing"}


class Target(NamedTuple):
    title: str
    form: str
    """The format of a figure."""
    limit: float
    is_least: bool = False

    def is_met(self, figure: float) -> bool:
        return figure >= self.limit if self.is_least else figure <= self.limit

    def describe(self) -> str:
        return f"at {'least' if self.is_least else 'most'} {self.form.format(self.limit)}"

    def judge(self, figure: float) -> str:
        return self.form.format(figure) + ("" if self.is_met(figure) else ", **missed**")


TARGETS = {
    "slowest_over_budget": Target("Slowest search, over its budget", "{:.2f}", 1.3),
    "proved": Target("Decisions proved", "{:.0%}", 0.9, is_least=True),
    "needless_waits": Target("Unproved waits for which Kueue's method finds victims", "{:,}", 0),
    "victims_per_gpu": Target("Most victims for each GPU, of a gang of 64 GPUs or more", "{:.2f}", 2),
    "audited_over_search": Target("A placement with its audit, over the search alone", "{:.2f}", 2.5),
    "first_pass_seconds": Target("First pass over a backlog of 10,000", "{:.2f} s", 3),
    "second_over_first_pass": Target("Second pass, over the first", "{:.2f}", 0.2),
    "reserve_over_plan": Target("`Reserve`, over `Plan`", "{:.2f}", 3),
    "longest_ping_ms": Target("Longest `Ping` during a `Plan` of every pending workload", "{:,.0f} ms", 100),
    "resident_mib": Target("Memory of the service, without its solver process", "{:,.0f} MiB", 400),
}
