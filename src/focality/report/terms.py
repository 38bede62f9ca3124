"""The report's terms. The page explains each one where it first appears."""

import re
from typing import NamedTuple

from markupsafe import Markup


class Term(NamedTuple):
    name: str
    pattern: str  # of the words that use it
    meaning: str

    @property
    def anchor(self) -> str:
        return f"term-{TERMS.index(self)}"


TERMS = (
    Term("Task", r"\b[Tt]asks?\b", "A family of prompts that is scored together, such as problems with one operator."),
    Term(
        "Stage",
        r"\b[Ss]tages?\b",
        "One part of the training, on its own tasks. The curriculum is the stages in their order.",
    ),
    Term("Epoch", r"\b[Ee]pochs?\b", "One pass over the training samples. The count runs on from start to end."),
    Term("Step", r"\b[Ss]teps?\b", "One update of the model's weights."),
    Term("Position", r"\b[Pp]osition\b", "A model's place in the list that was given, counted from 0."),
    Term("Target", r"\b[Tt]argets?\b", "Anything that was analysed: a model, an adapter, a checkpoint or a run."),
    Term("Seed", r"\bseeds?\b", "The number that fixes a run's random choices. Runs that differ only in it show luck."),
    Term(
        "95% interval",
        r"\bintervals?\b",
        "How far a number could move with another choice of templates (of prompts, if there is one), and of any seeds. "
        "It follows a number in brackets. A change is clear if its interval does not include 0.",
    ),
    Term("LoRA", r"\bLoRA\b", "Fine-tuning that leaves the model's weights alone, and learns a small change to them."),
    Term("Template", r"\b[Tt]emplates?\b", "A sentence with blanks for its numbers, from which prompts are made."),
    Term("Fact", r"\bfacts\b", "A calculation, such as 4 × 2, in whatever wording."),
    Term(
        "Most common answer",
        r"most common answer\b",
        "The accuracy of ignoring the numbers, and always giving the answer that is most often right for a template.",
    ),
    Term(
        "Facts never trained on",
        r"facts never trained on",
        "Prompts whose calculation is in no training sample, in any wording. They show what is more than recall.",
    ),
    Term(
        "Answer effect",
        r"\b[Aa]nswer effects?\b",
        "A part of the probability that a layer gives to the right answer's first token, when the layer is read "
        "through the model's own output head. The parts are found by varying the prompt's numbers and operation.",
    ),
    Term(
        "Joint effect",
        r"\bjoint( effect)?\b",
        "The answer effect that needs the operation and all the numbers together. It is 0 for a model that guesses. "
        "At the last layer it largely restates accuracy.",
    ),
    Term(
        "Band",
        r"\bbands?\b|\b(early|middle|late) layers?\b",
        "A third of the model's layers: the early, the middle or the late ones. A band's value is their mean.",
    ),
    Term("Relative depth", r"[Rr]elative depth", "A layer's number over its model's count of layers."),
    Term(
        "Score",
        r"\b[Ss]core\b",
        "A number for a prompt that has some words masked. By default it says how much a layer's activity at the "
        "last token resembles that for the whole prompt, from 0 with every word masked to 1 with none.",
    ),
    Term(
        "Interaction, I",
        r"\b[Ii]nteractions?\b",
        "What a set of words adds to the score only when all of them are present. Its strength is its size, |I|.",
    ),
    Term(
        "Focality",
        r"\b[Ff]ocality\b",
        "How strong one kind of interaction is, against the mean of all. 1 is no preference, and 2 is twice as strong.",
    ),
    Term(
        "Role and type",
        r"\b(roles?|types?|operand_operator|context_free)\b",
        "A word's role is operand (a number), operator (such as “plus”), context, or one that you have marked. A set's "
        "type names the roles in it: operand_operator has both, and context_free has only context.",
    ),
    Term("R", r"\bR\b", "The focality of one type of set."),
    Term(
        "κ and order",
        r"κ|_order\b",
        "A set's order is its number of words, and κ (kappa) is the focality of one order. low_order is single words, "
        "and high_order is the three largest orders.",
    ),
    Term(
        "Shapley value",
        r"Shapley",
        "A word's fair share of the whole prompt's score. Every interaction is split evenly among its words.",
    ),
    Term("Player", r"\bplayers?\b", "What is masked as one: a word, or in a long prompt a phrase."),
    Term("Coalition", r"\bcoalitions?\b", "A set of words that are kept while all others are masked."),
    Term(
        "AND and OR rules",
        r"\brules?\b",
        "An AND rule adds its effect to the score when all its players are kept, and an OR rule when any of them is. "
        "Of all lists of rules that give the scores, this is the one whose effects have the least summed size.",
    ),
    Term("Salient", r"\bsalient\b", "Larger than 5% of the largest effect."),
    Term(
        "Forgotten and retained",
        r"\bretained\b|Forgotten prompts",
        "A prompt that was right at first is forgotten if it is wrong later, and retained if it is still right.",
    ),
    Term(
        "Matched for order",
        r"[Mm]atched for order",
        "R against sets of the same sizes, and not against all sets. It is 1 if their sizes explain everything.",
    ),
    Term(
        "Patching",
        r"\b[Pp]atch(ing|ed)\b",
        "Copying one activation from a donor, a prompt that differs in one factor: an operand or the operation.",
    ),
    Term(
        "Tap and mask",
        r"\b[Tt]ap\b",
        "The tap is where in a layer its activity is read. The mask is what stands in for a word that is left out.",
    ),
)


_LINK = Markup('<a class="term" href="#{}" title="{}">{}</a>')


class Glossary:
    """For one page, from top to bottom."""

    def __init__(self) -> None:
        self._unexplained, self._unlinked = list(TERMS), list(TERMS)

    def linked(self, text: str) -> Markup:
        """The text, in which the first use of a term leads to its meaning, if that is still to come."""
        waiting = [term for term in self._unlinked if term in self._unexplained]
        uses = [(match, term) for term in waiting if (match := re.search(term.pattern, text))]
        html, done = Markup(), 0
        for match, term in sorted(uses, key=lambda use: use[0].start()):
            if match.start() >= done:
                html += text[done : match.start()] + _LINK.format(term.anchor, term.meaning, match.group())
                done = match.end()
                self._unlinked.remove(term)
        return html + text[done:]

    def new_in(self, *texts: str) -> list[Term]:
        """The terms that these texts are the first to use, and those that their meanings use."""
        words, found = "\n".join(texts), []
        while used := [term for term in self._unexplained if re.search(term.pattern, words)]:
            self._unexplained = [term for term in self._unexplained if term not in used]
            words = "\n".join(term.meaning for term in used)
            found += used
        return sorted(found, key=TERMS.index)
