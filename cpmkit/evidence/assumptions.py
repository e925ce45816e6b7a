"""What an evaluation rests on, in sentences for its reader."""

from cpmkit.evidence.evaluation import LITTLE_EVIDENCE
from cpmkit.evidence.question import Answer, Question

_NOTHING_UNRECORDED = "It assumes that nothing unrecorded drove the old choices"


def assumptions_of(
    question: Question, method: str, learns: bool, unused_chances: str, ruled: bool, gaps: int, answer: Answer
) -> tuple[str, ...]:
    """Return the sentences that apply. `unused_chances` says why logged chances were passed over, if they were."""
    records = question.records
    if method == "pseudo_inverse":
        basis = f"The pseudo-inverse takes its matrix from the logged actions. {_NOTHING_UNRECORDED}"
        basis += ", and that the context did not either." if records.has_contexts else "."
    elif method == "model":
        form = "depends on the context linearly" if records.has_contexts else "moved only together with the others"
        basis = f"{_NOTHING_UNRECORDED}, and that each element's mean {form}."
    else:
        basis = "It assumes that the logged chances are right."
    training = (
        "The learner started afresh, and was scored on rounds that it had not learnt from. With the whole log it may "
        "do a little better."
        if question.held_out
        else "The learner started afresh and chose from this log, so what looks best is marked down for luck."
    )
    left_out = records.rounds - question.count
    weighs = method not in ("pseudo_inverse", "model")
    sentences = {
        "Most of the interval is room for rare values near the ends of the declared range. A tighter range narrows "
        "it.": answer.jumps.max() > 4 * answer.variance**0.5 and answer.effective_size >= LITTLE_EVIDENCE,
        'The method "model" would fill in the rounds without a chance, on the assumption that nothing unrecorded set '
        "them apart.": weighs and len(answer.unsupported),
        f"The chances are not used, since {unused_chances}.": bool(unused_chances),
        basis: True,
        "An element's outcome must not depend on what is chosen with it.": True,
        "Values that never came are taken to be like those that did.": question.scale.span[records.unanswered].any(),
        training: learns,
        "The learner's rules are set aside here, and keeping them may cost part of any gain.": ruled,
        "The known costs are counted.": any(each.costs is not None for each in records.situations),
        f"In {gaps:,} of the rounds, the list could not be played as it is, and its gaps were filled at random.": gaps,
        f"The fixed choice cannot be played in {left_out:,} of the rounds, which are left out.": left_out,
    }
    return tuple(sentence for sentence, applies in sentences.items() if applies)
