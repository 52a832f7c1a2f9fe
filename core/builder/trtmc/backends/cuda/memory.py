"""Places every buffer in one arena, sharing memory between those that are never live together."""

from trtmc.backends.cuda.plan import Buffer, Plan

_ALIGNMENT = 256


def place_buffers(plan: Plan) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size."""
    end = len(plan.launches)
    lives: dict[Buffer, range] = {}
    for index, launch in enumerate(plan.launches):
        for buffer in (view.buffer for view in launch.views()):
            if buffer.kind == "permanent":
                lives[buffer] = range(end)
            elif buffer.kind == "temporary":
                first = lives[buffer].start if buffer in lives else index
                lives[buffer] = range(first, end if buffer in plan.outputs.values() else index + 1)

    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        life, offset = lives[buffer], 0
        rivals = [b for b in offsets if lives[b].start < life.stop and life.start < lives[b].stop]
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + buffer.size <= offsets[rival]:
                break
            rival_end = offsets[rival] + rival.size
            offset = max(offset, rival_end + -rival_end % _ALIGNMENT)
        offsets[buffer] = offset
    return offsets, max((offset + buffer.size for buffer, offset in offsets.items()), default=1)
