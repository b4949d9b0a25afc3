"""Names what real drivers do beyond the specification. Each predicate is true of the devices that do what it says."""

from __future__ import annotations

from clmagic.runtime.devices import Device, in_place_alignment


def _nvidia(device: Device) -> bool:
    return device.platform == "NVIDIA CUDA"


def _pocl_cpu(device: Device) -> bool:
    return device.platform == "Portable Computing Language" and device.kind == "cpu"


RENAMED = "_cl_"


def renames_builtins(device: Device) -> bool:
    """Macros put RENAMED before every name that a built-in function has, so also before a kernel or a
    parameter called `step`, `dot` or `length`.
    """
    return device.platform == "Portable Computing Language"


def drops_log_on_cache_hit(device: Device) -> bool:
    """The build log is empty when the driver has seen the very same text before."""
    return _nvidia(device)


def keeps_log_of_other_text(device: Device) -> bool:
    """The cache ignores comments and blank lines, so a build can get the log and line numbers of an older text."""
    return device.platform == "Portable Computing Language"


def remembers_warning_options(device: Device) -> bool:
    """One build's -w or -Werror holds for every later build in the process, and no option undoes it."""
    return _nvidia(device)


def arg_info_needs_parameters(device: Device) -> bool:
    """-cl-kernel-arg-info fails the whole build if one kernel has no parameters."""
    return _nvidia(device)


def pads_local_memory(device: Device) -> bool:
    """A kernel's reported __local use includes up to four bytes that the kernel did not declare."""
    return _nvidia(device)


def understates_group_size(device: Device) -> bool:
    """A kernel's reported work-group limit is 256 where 1024 runs."""
    return _nvidia(device)


def has_32_bit_ranges(device: Device) -> bool:
    """A global offset of 2**31 or more gives wrong ids, and get_global_size wraps round there too."""
    return _nvidia(device)


def reports_registers(device: Device) -> bool:
    """-cl-nv-verbose logs registers and spills, and the program's binary is PTX text."""
    return _nvidia(device)


def misreports_private_memory(device: Device) -> bool:
    """A kernel's reported private memory has nothing to do with the kernel."""
    return _pocl_cpu(device)


def needs_system_linker(device: Device) -> bool:
    """The first launch runs `ld`, and aborts the process if that fails."""
    return _pocl_cpu(device)


def needs_cache_folder(device: Device) -> bool:
    """The compiler works in its cache folder, and aborts the process if it cannot write there."""
    return _pocl_cpu(device)


def compiles_at_launch(device: Device) -> bool:
    """Each new local size is compiled between enqueueing a kernel and its start."""
    return _pocl_cpu(device)


def shares_lent_locals(device: Device) -> bool:
    """A static function that is always passed the same __local variable gets one for all groups, unless inlined."""
    return _pocl_cpu(device)


def miscompiles_barriers(device: Device) -> bool:
    """Where a path that skipped a barrier joins one that did not, a whole group can follow its first work-item.

    In a kernel with barriers, the compiler also adds its own to inner loops that not every work-item reaches.
    And a private array of 2, 4 or 8 bytes that is set as a whole can be shared by a group, across a barrier.
    """
    return _pocl_cpu(device)


def has_fragile_barriers(device: Device) -> bool:
    """Across a barrier, any private array can be one for all of a group. And the compiler puts barriers of its own
    into the loops that a whole group reaches, and can get those wrong.
    """
    return _pocl_cpu(device) and not device.driver.startswith(("1.", "3.", "4.", "5.", "6."))


def shares_struct_arguments(device: Device) -> bool:
    """A work-item that changes a struct that its kernel was given by value changes it for others too."""
    return _pocl_cpu(device)


def repeats_narrow_groups(device: Device) -> bool:
    """Where the first local size is 1, a work-item runs twice up to a barrier that is in a branch or a loop."""
    return _pocl_cpu(device)


def miscounts_shared_kernels(device: Device) -> bool:
    """Two devices that run one program at once, one of them with a global offset, abort on an assertion."""
    return _pocl_cpu(device)


def blocks_while_running(device: Device) -> bool:
    """A kernel runs in the thread that enqueues it or waits for it, which therefore cannot stop it."""
    return runs_in_waiting_thread(device) or (_pocl_cpu(device) and device.name.startswith(("basic", "cpu-minimal")))


def locks_running_events(device: Device) -> bool:
    """Asking for a running kernel's status blocks until it ends, and pyopencl holds the GIL meanwhile."""
    return device.platform == "rusticl"


def may_miss_stop_flag(device: Device) -> bool:
    """OpenCL does not promise that a running kernel sees what the host writes. Only these are known to."""
    return not (uses_host_pointer(device) or _nvidia(device))


def defers_compiling(device: Device) -> bool:
    """A kernel's first launch compiles it, into a cache that processes share. Only PoCL tells when that has ended."""
    return compiles_at_launch(device) or (device.platform == "rusticl" and device.kind == "cpu")


def runs_in_waiting_thread(device: Device) -> bool:
    """Kernels run in the thread that waits for them, and crash unless that is always the same one."""
    return device.kind == "simulator"


def uses_host_pointer(device: Device) -> bool:
    """Kernels work on a USE_HOST_PTR buffer's own memory, so nothing needs mapping."""
    return in_place_alignment(device) is not None


def shares_host_memory(device: Device) -> bool:
    """A USE_HOST_PTR buffer costs no copy."""
    return uses_host_pointer(device) or (device.unified_memory and device.kind not in ("cpu", "simulator"))
