"""The three shapes of step that every transform is made of: apply, fold and merge."""

import contextlib
import itertools
import random
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

from dpbeam.errors import UserError, seal
from dpbeam.transforms.local_runner import Workspace

_FAN_IN = 32
_MERGED_AT_ONCE = 8
_INHERITED = frozenset(dir(beam.DoFn)) - {"process", "start_bundle", "finish_bundle"}


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """What a step raises goes to the runner's logs, so it must not quote a cell."""
    try:
        yield
    except UserError as error:
        raise seal(error) from None
    except (pa.ArrowException, UnicodeError) as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        raise RuntimeError(
            f"{type(error).__name__}; its message is withheld, as it may quote a cell.\n{frames}"
        ) from None


class _Stateless(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam searches every method's signature for state and timers, eight times a step.
        return [name for name in super().__dir__() if name not in _INHERITED]


class _Apply(_Stateless):
    def __init__(self, function: Callable[..., Iterable[Any]]) -> None:
        self._function = function

    def process(self, element: Any, *arguments: Any) -> Iterator[Any]:
        with guarded():
            yield from self._function(element, *arguments)


def _same(element: Any) -> Iterator[Any]:
    yield element


def _set_aside(argument: Any) -> Any:
    """A side input is taken from a copy that is no step's main input.

    A plain `beam.Pipeline()` may fall back to Beam's in-process runner, which can otherwise leave
    it empty. `LocalRunner.create_stages` mends the cause, so there the copy is spared.
    """
    if not isinstance(argument, AsIter | AsSingleton):
        return argument
    source = argument.pvalue
    if Workspace.of(source.pipeline).token:
        return argument
    if not hasattr(source, "dpbeam_aside"):
        label = f"SetAside{len(source.pipeline.applied_labels)}"
        source.dpbeam_aside = source | label >> apply(_same)
    return type(argument)(source.dpbeam_aside)


def apply(function: Callable[..., Iterable[Any]], *arguments: Any) -> beam.ParDo:
    """FlatMap, with errors made safe. The arguments may be side inputs."""
    return beam.ParDo(_Apply(function), *map(_set_aside, arguments))


class Composite(beam.PTransform):
    """Beam would take `expand`'s annotations for element types, and warn of each NamedTuple."""

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()


class Accumulator(Protocol):
    def add(self, element: Any) -> Iterable[Any]: ...

    def finish(self) -> Iterable[Any]: ...


class _Fold(_Stateless):
    def __init__(self, start: Callable[..., Accumulator]) -> None:
        self._start = start

    def start_bundle(self) -> None:
        self._accumulator: Accumulator | None = None

    def process(self, element: Any, *arguments: Any) -> Iterator[Any]:
        with guarded():
            self._accumulator = self._accumulator or self._start(*arguments)
            yield from self._accumulator.add(element)

    def finish_bundle(self) -> Iterator[Any]:
        accumulator, self._accumulator = self._accumulator, None
        with guarded():
            for output in accumulator.finish() if accumulator else ():
                if isinstance(output, beam.pvalue.TaggedOutput):
                    yield beam.pvalue.TaggedOutput(
                        output.tag, GlobalWindows.windowed_value(output.value)
                    )
                else:
                    yield GlobalWindows.windowed_value(output)


def fold(start: Callable[..., Accumulator], *arguments: Any) -> beam.ParDo:
    """Runs one accumulator over each bundle. A bundle that is retried starts afresh."""
    return beam.ParDo(_Fold(start), *map(_set_aside, arguments))


def _spread(element: tuple[Any, Any]) -> Iterator[tuple[Any, Any]]:
    yield (element[0], random.randrange(_FAN_IN)), element[1]


def _merge(
    group: tuple[Any, Iterable[Any]], merge: Callable[[list[Any]], Any], is_leaf: bool
) -> Iterator[Any]:
    key, values = group[0], iter(group[1])
    held: list[Any] = []
    while more := list(itertools.islice(values, _MERGED_AT_ONCE)):
        held = held + more if len(held) + len(more) == 1 else [merge(held + more)]
    yield (key[0] if is_leaf else key), held[0]


class MergePerKey(Composite):
    """Merges each key's values in a tree of two levels, so that no key is hot."""

    def __init__(self, merge: Callable[[list[Any]], Any]) -> None:
        super().__init__()
        self._merge = merge

    def expand(self, pairs: beam.PCollection) -> beam.PCollection:
        # The local runner has one bundle for each worker, so there no key has many values.
        if not Workspace.of(pairs.pipeline).token:
            pairs = (
                pairs
                | "Spread" >> apply(_spread)
                | "GroupLeaves" >> beam.GroupByKey()
                | "MergeLeaves" >> apply(_merge, self._merge, True)
            )
        return pairs | "Group" >> beam.GroupByKey() | "Merge" >> apply(_merge, self._merge, False)


def _with_random_key(element: Any) -> Iterator[tuple[int, Any]]:
    yield random.getrandbits(62), element


def _without_key(group: tuple[int, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


class Reshuffle(Composite):
    """Beam's, for the global window. The local runner gets half the steps, which start sooner."""

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not Workspace.of(elements.pipeline).token:
            return elements | beam.Reshuffle()
        groups = elements | "AddKeys" >> apply(_with_random_key) | beam.GroupByKey()
        return groups | "DropKeys" >> apply(_without_key)


def singleton(pipeline: beam.Pipeline, label: str, value: Any) -> beam.PCollection:
    """`value` if it is a PCollection, and otherwise one that holds it."""
    if isinstance(value, beam.PCollection):
        return value
    return pipeline | label >> beam.Create([value]).with_output_types(Any)
