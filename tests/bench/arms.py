"""The platforms that are compared, and the options of a run on each. See docs/benchmarks.md."""

from dataclasses import dataclass

WINDOW = "200M"
# Where a kernel lands decides how much its boot leaves behind, by more than 16 GiB cost.
TARGET_PARAMS = "quiet nokaslr"


@dataclass(frozen=True)
class Arm:
    name: str
    title: str
    # For the platform's kernel, and for platforms/init.sh.
    params: str = ""
    is_stock: bool = False
    has_zbit: bool = True
    spills: bool = False


def stock(name, title, params, **rest):
    return Arm(name, f"Stock, {title}", params, is_stock=True, has_zbit=False, **rest)


OURS = Arm("ours", "kernel-0sim")
SPILLING = Arm("spilling", "kernel-0sim, spilling", "zswap.max_pool_percent=1", spills=True)
NO_ZBIT = Arm("no-zbit", "No zbit", "thp=split", has_zbit=False)

STOCK = [
    stock("stock-lz4", "THP, LZ4", "thp=split compressor=lz4"),
    stock("stock-zstd", "THP, zstd", "thp=split compressor=zstd"),
    stock("stock-small", "no THP, zstd", "thp=never compressor=zstd"),
    stock("stock-whole", "THP swapped whole", "compressor=lz4", spills=True),
]
DENSEST_STOCK = STOCK[1]
# A stock KVM cannot be counted. On `exact`, QEMU gives its target some interrupts twice, and the
# target deadlocks; see pkgs/kernel-0sim/emulator.
LIKE_STOCK = Arm("no-zbit-lz4", "No zbit, zsmalloc, LZ4", STOCK[0].params, has_zbit=False)
WITHOUT_A_SHORTCUT = [
    Arm("no-sieve", "No sieve, and so no recycling", "zbit.sieve=0"),
    Arm("no-recycle", "No recycling", "zbit.recycle=0"),
]
ARMS = {arm.name: arm for arm in [OURS, SPILLING, NO_ZBIT, LIKE_STOCK, *STOCK, *WITHOUT_A_SHORTCUT]}


@dataclass(frozen=True)
class Cell:
    """One run."""

    arm: Arm
    workload: str
    gib: int
    # tcg, or on the exact engine the clock: host or virtual.
    mode: str = "tcg"
    repeat: int = 0

    @property
    def key(self):
        return (self.arm.name, self.workload, self.gib, self.mode, self.repeat)

    @property
    def swap_mib(self):
        """Slots cost RAM, so they grow with the target. What is spare does not."""
        if self.arm.has_zbit:
            return self.gib * 1024 // 16 + 256
        # A zero page takes a slot too, and the guard pauses a target when 15% are left.
        return (self.gib + max(4, self.gib // 4)) * 1024

    def options(self):
        arm = self.arm
        params = f"{arm.params} systemd.setenv=ZEROSIM_SWAP_SIZE={self.swap_mib}M"
        params += " zswap.max_pool_percent=60 spill=no" * (not arm.spills)
        engine = "tcg" if self.mode == "tcg" else "exact"
        clock = "host" if arm.is_stock or self.mode == "host" else "virtual"
        command = ("--", "sleep", "5") if self.workload == "idle" else ("--workload", self.workload)
        return [
            *("--engine", engine, "--clock", clock, "--platform-append", params),
            *(
                "--platform-memory",
                "1G",
                "--platform-disk",
                f"{max(32, 2 * self.gib * (not arm.has_zbit))}G",
            ),
            *("--window", WINDOW if arm.has_zbit else "0M"),
            *("-m", f"{self.gib}G", "--append", TARGET_PARAMS, *command),
        ]
