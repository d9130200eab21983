"""The trial job of `launch --doctor`."""

from __future__ import annotations

from oarlock_comm import environment

from ..collectives import world
from ..collectives.calls import all_gather_object, all_reduce
from ..ops.creation import full

_ELEMENTS = 1 << 18


def main() -> None:
    group = world.join()
    assert group is not None and group._channel is not None
    tensor, expected = full([_ELEMENTS], group.rank + 1.0), group.nranks * (group.nranks + 1) / 2
    all_reduce(tensor)
    if (tensor.numpy() != expected).any():
        raise RuntimeError("all_reduce gave a wrong sum. Try another MPI library, or OARLOCK_TRANSPORT=mpi.")

    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    seen: list[tuple[str, int]] = []
    all_gather_object(seen, (f"{vendor} {'.'.join(map(str, version))}", environment.local_rank()))
    libraries, transport = sorted({library for library, _ in seen}), group._channel.transport.name
    if len(libraries) > 1:
        raise RuntimeError(f"The hosts have different MPI libraries: {', '.join(libraries)}. Install one on all.")
    if group.rank == 0:
        print(f"The MPI library is {libraries[0]}, and the transport is {transport}.")
        if transport != "shm" and [local for _, local in seen].count(0) == 1:
            print("Shared memory is faster. It needs Linux with /proc mounted, and OARLOCK_TRANSPORT unset.")


if __name__ == "__main__":
    main()
