"""Puts the files that were attached to a run into a task's first prompt."""

from chargehand.agent.context import RunContext
from chargehand.agent.roles.base import InitialPrompt, Role
from chargehand.agent.templates import as_data, preview, section
from chargehand.contracts.attachments import StoredFile
from chargehand.contracts.commands import Job
from chargehand.contracts.ids import is_outside_plan
from chargehand.contracts.messages import Attachment, Passage

_PREVIEW_CHARS = 1500
_FOR_PLANNER = "Every worker is given these whole, so no task has to find or open them. They are in no folder."


def with_attachments(role: Role, initial: InitialPrompt) -> InitialPrompt:
    """A worker gets the files whole. A planner gets the start of each, and a small one only their names."""
    run_ctx, job = role.run_ctx, role.job
    if not (files := run_ctx.attached(job)) or job.draft is not None:
        return initial
    planning = job.role in ("plan", "review")
    if not (planning or _reads_them(run_ctx, job)):
        return initial
    brief = planning and not role.style.planner_reads_attachments
    passages: list[Passage] = []
    images: list[Attachment] = []
    parts = [_FOR_PLANNER] if planning else []
    for file in files:
        own = run_ctx.values.typed(file.passages, list[Passage]) if file.passages and not brief else []
        text = "\n\n".join(f"[{each.label}]\n{each.text}" for each in own)
        text = preview(text, _PREVIEW_CHARS) if planning else text
        parts.append(f"{_heading(file)}\n{as_data(text)}" if text else _heading(file))
        passages += own
        images += file.images if not planning or (role.sees and not brief and job.role == "plan") else ()
    common = "\n\n".join(filter(None, (section("Attached files", "\n".join(parts)).strip(), initial.common)))
    return initial._replace(common=common, passages=(*passages, *initial.passages), images=tuple(images))


def _reads_them(run_ctx: RunContext, job: Job) -> bool:
    """A task that is handed one document has only that. An answer's writer gets the files if no model worker did."""
    if job.role == "work":
        return not run_ctx.member(job).read_first
    return job.role == "answer" and all(
        part.packet is not None and (part.from_code or is_outside_plan(part.task)) for part in job.parts
    )


def _heading(file: StoredFile) -> str:
    notes = ["attached to an earlier request"] if file.earlier else []
    if file.gap:
        notes.append(f"not all of it is here: {file.gap}")
    return f"- {file.name}" + (f" ({'; '.join(notes)})" if notes else "")
