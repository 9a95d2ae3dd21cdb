"""Drawing a history from a seed. Any of its events can be left out, which is how a breach is shrunk."""

from dataclasses import dataclass
from datetime import timedelta
from random import Random

from tests.rebuild.palette import UNSAFE, VALIDITY, Pipeline, draw_pipelines
from tests.rebuild.source import FIRST_CLOCK, REGIONS


@dataclass(frozen=True)
class Event:
    kind: str
    """The name of the method of `Player` that makes it happen."""
    arguments: tuple = ()

    def __str__(self):
        return f"{self.kind}({', '.join(map(str, self.arguments))})"


@dataclass
class History:
    pipelines: list[Pipeline]
    events: list[Event]


def draw_history(seed, schema, shape=None):
    random = Random(seed)
    pipelines = draw_pipelines(random, schema, shape)
    return History(pipelines, Drawing(random, pipelines).history())


class Drawing:
    def __init__(self, random, pipelines):
        self.random, self.pipelines = random, pipelines
        self.events = []
        self.absent, self.disabled = [], []

    def history(self):
        """Rounds of disturbances, each followed by an ordinary run after which the tables are compared."""
        random = self.random
        if self.pipelines[0].safety == UNSAFE:
            self.run()
            self.run()
            return self.events
        for part in [part for p in self.pipelines for part in p.optional if random.random() < 0.4]:
            self.absent.append(part)
            self.add("remove", part)
        if random.random() < 0.4:
            self.reorder(None)
        for p in [p for p in self.pipelines if p.drifts and random.random() < 0.6]:
            self.add("reshape", p.sources[0].name, "add or rename")
        if random.random() < 0.85:
            self.run()
        self.add("back_up")
        rounds = random.choice((1, 2, 2))
        for number in range(rounds):
            if random.random() < 0.3:
                self.purge(random.choice(self.pipelines))
            for _ in range(random.choice((1, 2, 2, 3))):
                self.disturb(random.choice(self.pipelines))
            self.undo_edits(0.9 if number == rounds - 1 else 0.5)
            self.run()
        if not any(event.kind == "restore" for event in self.events):
            self.events.remove(Event("back_up"))
        return self.events

    def add(self, kind, *arguments):
        self.events.append(Event(kind, arguments))

    def wait(self):
        self.add("wait", self.random.choice((2, 24, 24, 24, 24, 48, 96)), self.random.randrange(1000))

    def run(self):
        self.wait()
        self.add("ordinary_run")

    def disturb(self, p):
        has_run = any(event.kind.endswith("_run") for event in self.events)
        weights = {
            self.rename: 5,
            self.reorder: 1,
            self.remove: 1.5 * bool(p.optional),
            self.disable: 2 * bool(p.switchable),
            self.fail: 7 if p.gate or p.loops else 2,
            self.narrow: 6 * p.narrowable,
            self.reload: 2,
            self.override_start: 1.5 * bool(p.windows),
            self.replay: 1 * has_run,
            self.empty: 4 * has_run,
            self.restore: 2 * has_run,
            self.run_one_job: 2 * p.follows,
            self.reshape: 14 * p.drifts * has_run,
        }
        self.random.choices(list(weights), weights.values())[0](p)

    def undo_edits(self, probability):
        for kind, names in (("add", self.absent), ("enable", self.disabled)):
            for name in [name for name in names if self.random.random() < probability]:
                names.remove(name)
                self.add(kind, name)

    def rename(self, p):
        acting = [step for step in p.steps if step.acts]
        steps = self.random.choice((p.steps, [self.random.choice(acting)], [self.random.choice(acting)]))
        self.add("rename", *(step.name for step in steps))

    def reorder(self, p):
        self.add("reorder", self.random.randrange(1, 1000))

    def remove(self, p):
        self.absent.append(self.random.choice(p.optional))
        self.add("remove", self.absent[-1])
        self.run()

    def disable(self, p):
        self.disabled.append(self.random.choice(p.switchable))
        self.add("disable", self.disabled[-1])
        self.run()

    def purge(self, p):
        self.add("purge", self.random.choice(p.sources).name, self.random.randrange(1000))

    def reshape(self, p):
        changes = ["add or rename", "add or rename", "widen", "drop", *["rename key"] * 2 * (p.shape == "replicate")]
        self.add("reshape", self.random.choice(p.sources).name, self.random.choice(changes))

    def fail(self, p):
        faults = [("source away", source.name) for source in p.sources if source.kind != "files"]
        faults += [("gate closed", p.prefix)] * 3 * bool(p.gate)
        faults += [("item absent", self.random.choice(REGIONS))] * 3 * p.loops
        if faults:
            self.wait()
            self.add("faulty_run", *self.random.choice(faults))

    def override(self, p, **settings):
        self.wait()
        job = self.random.choice(sorted({step.job for step in p.steps} - {"REGION"}))
        self.add("overridden_run", job, *(f"{name}={value}" for name, value in settings.items()))

    def day(self, *offsets):
        return (FIRST_CLOCK + timedelta(days=self.random.choice(offsets))).date()

    def narrow(self, p):
        reload = {"RELOAD_FROM": self.day(-70, -30, -1)} if self.random.random() < 0.35 else {}
        self.override(p, VAR_WHO=self.random.choice(REGIONS), **reload)

    def reload(self, p):
        start = self.day(-100, -60, -30, -1, 0, 1)
        end = {"RELOAD_TO": min(start + timedelta(days=self.random.choice((1, 30))), self.day(2))}
        self.override(p, RELOAD_FROM=start, **end if self.random.random() < 0.6 else {})

    def override_start(self, p):
        window = self.random.choice(p.windows or [VALIDITY])
        self.override(p, **{window.start: f"{self.day(-60, -1, 0, 1, 2)} 00:00:00"})

    def replay(self, p):
        self.add("replayed_run", self.random.choice((1, 23, 30, 50)))

    def empty(self, p):
        self.add(self.random.choice(("drop", "truncate")), self.random.choice([*p.tables * 3, *p.stages]).name)

    def restore(self, p):
        if self.events[-1].kind == "back_up":
            self.run()
        self.add("restore")

    def run_one_job(self, p):
        self.wait()
        self.add("lone_run", self.random.choice(("UP", "MAIN")))
