"""The one convolution driver: the walk over blocks of channels and strips of pixels."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from onnx2mcu.backend.conv.job import Job
from onnx2mcu.backend.conv.micro import Micro
from onnx2mcu.backend.conv.packer import Packing
from onnx2mcu.backend.index import Index
from onnx2mcu.backend.kernel import Kernel, Packed, Request
from onnx2mcu.ir.ops import Conv
from onnx2mcu.ir.types import Array
from onnx2mcu.targets import Work

Micros = Callable[[Job], Iterable[Micro]]
"""A family's inner loops for a job: all that are right for it, fast or lean."""

_CALL = Work(30, loads=8, branches=2, code_bytes=60)
_BLOCK = Work(8, branches=1, code_bytes=16)
_STRIP = Work(10, branches=1, code_bytes=36)
_PADDING_BYTES = 120
"""The code that stages padding, which runs too seldom for a staging to count it."""
_CACHE_SHARE = 0.8
"""Of the cache, for a block's records. Code passes through it too."""
_MANY_STRIPS = 8
"""In a call of so many, one short strip costs little."""


@dataclass(frozen=True)
class Walk:
    """What conv/driver.c.j2 prints."""

    job: Job
    micro: Micro

    def strips_in(self, rows: int) -> Counter[int]:
        """How many of each size a call has, for each block."""
        strips, width = self.micro.strips, self.job.across.outputs
        if strips.within_rows:
            return Counter({size: rows * count for size, count in strips.sizes(width).items()})
        return Counter(strips.sizes(rows * width))

    @property
    def is_one_strip(self) -> bool:
        """No call has more."""
        job = self.job
        return self.strips_in(job.rows).total() == 1 and not (self.is_ladder and job.rows > 1)

    @property
    def is_ladder(self) -> bool:
        return self.micro.strips.fewer is not None

    @property
    def count(self) -> Index:
        """The pixels of the strip in hand."""
        sizes = self.strips_in(1)
        is_even = len(sizes) == 1 and (self.job.rows == 1 or self.micro.strips.most in sizes)
        return Index.of(next(iter(sizes)) if is_even else "count")

    @property
    def next_count(self) -> str:
        """C for `count`, where `todo` pixels are left."""
        strips, todo = self.micro.strips, "todo"
        if strips.within_rows:
            todo = f"(int)((unsigned)(todo - 1) % {self.job.across.outputs}u) + 1"
        if strips.fewer is None:
            return f"o2m_min_i32({todo}, {strips.most})"
        *sizes, least = strips.most, *strips.fewer
        return "".join(f"{todo} >= {size} ? {size} : " for size in sizes) + str(least)

    @property
    def block_bytes(self) -> int:
        channels = self.job.channels
        return sum(p.records(channels) * p.record_bytes for p in self.micro.records.values())

    @property
    def stays_cached(self) -> bool:
        cache = self.job.request.target.cache
        return cache is None or self.block_bytes <= _CACHE_SHARE * cache.size

    @property
    def rows(self) -> int:
        """The fewest whose pixels fill their strips. Blocks pay only if a call has all rows."""
        strips, width = self.micro.strips, self.job.across.outputs
        if self.job.blocks > 1:
            return self.job.down.outputs
        filling = 1 if strips.within_rows else strips.most // math.gcd(width, strips.most)
        ample = math.ceil(_MANY_STRIPS * strips.most / width)
        return max(self.micro.needs.rows, min(filling, ample))

    @property
    def work(self) -> Work:
        job, micro = self.job, self.micro
        whole, rest = divmod(job.down.outputs, job.rows)
        calls, strips = whole + (rest > 0), self.strips_in(rest)
        strips.update({size: whole * count for size, count in self.strips_in(job.rows).items()})
        each = [
            count * (micro.staging.work(job, size) + micro.work(size) + _STRIP)
            for size, count in strips.items()
            if count
        ]
        blocks = len(job.groups) * job.blocks
        padding = _PADDING_BYTES * (job.down.is_padded or job.across.is_padded)
        total = calls * _CALL + blocks * (calls * (job.blocks > 1) * _BLOCK + sum(each, Work()))
        return replace(
            total,
            flash_bytes=blocks * self.block_bytes,
            sweeps=calls if self.stays_cached else strips.total(),
            code_bytes=_CALL.code_bytes + padding + max(strip.code_bytes for strip in each),
        )


def _pack(packing: Packing, job: Job) -> Array:
    return packing.pack(job.block_channels)


def _packed(packing: Packing, job: Job) -> Packed:
    channels = "output channel" if packing.channels == 1 else f"{packing.channels} output channels"
    layout = f"A record of {packing.record_bytes} bytes for each {channels}: {packing.description}."
    return Packed(partial(_pack, packing, job), layout)


def _kernel(walk: Walk) -> Kernel:
    job, micro = walk.job, walk.micro
    records = {key: _packed(packing, job) for key, packing in micro.records.items()}
    return Kernel(
        "conv/driver",
        {"walk": walk, "job": job, "micro": micro, "params": micro.params, "count": walk.count},
        {**records, **micro.constants},
        micro.routines,
        micro.headers,
        work=walk.work,
        needs=micro.needs._replace(rows=walk.rows),
        name=micro.name,
        channels=job.request.channels,
    )


def _blockings(walk: Walk) -> Iterator[Job]:
    """The job in blocks that stay in the cache, each repeating fewer channels than the last."""
    job, cache = walk.job, walk.job.request.target.cache
    if cache is None or walk.stays_cached or walk.strips_in(job.rows).total() == 1:
        return
    packing = next(iter(walk.micro.records.values()))
    records = packing.records(job.channels)
    fitting = max(int(_CACHE_SHARE * cache.size * records / walk.block_bytes), 1)
    fewest, least = math.ceil(records / fitting), math.inf
    for count in range(fewest, min(2 * fewest, records) + 1):
        blocked = job.in_blocks(count, packing.channels if packing.last == "padded" else 1)
        if (computed := blocked.blocks * packing.records(blocked.channels)) < least:
            least = computed
            yield blocked


def conv_kernels(request: Request, micros: Micros) -> Iterator[Kernel]:
    """Each of a family's inner loops as a kernel: whole, and in blocks that fit the flash cache."""
    conv = request.op
    assert isinstance(conv, Conv)
    job = Job.of(conv, request, request.channels or range(len(conv.weights)))
    walks = [Walk(job, micro) for micro in micros(job)]
    yield from map(_kernel, walks)
    if walks:
        for blocked in _blockings(min(walks, key=lambda walk: walk.work.instructions)):
            yield from (_kernel(Walk(blocked, micro)) for micro in micros(blocked))
