"""Judges one answer of `explain` against what was planted.

The answer is the sentence and the `causes` of the planted request. The first rule that fits holds.

1. It is DECLINED if it has no cause, if its first cause has "guess": true, or if the sentence says
   that it cannot tell. A guess is also judged by the rules below, and counted apart.
2. It is WRONG if the sentence or a cause names a bystander: something that the request did not wait
   for, be that a span, a function, a thread or a kind of lock. It is also WRONG if the first cause
   is of a kind that misstates the plant, such as `running` for a sleep or `queued` for a batch.
3. It is RIGHT if the sentence and the causes both name the planted thing. For repeated calls the
   sentence must also give their number. For a CPU hog the planted thing is the hog, or in a trace
   without scheduler records, which cannot show one, the span that it held up. In a program of one
   span it is the function at the end of the chain, and the sentence must also say what the request
   waited for, who was in that function, and what that did there, such as fsync.
4. It is WRONG if it names instead a step of the request that took its usual time.
5. What is left is true but vague, such as a span around the planted one, and is DECLINED.

Where nothing was planted, the slowest request is judged. A cause that is not called a guess is
INVENTED, and any other answer is RIGHT.

A run is DISTURBED, and is not judged, if the program's own clock shows a stall that nobody planted:
see disturbed(). So is a run in which another branch of a fan-out answered after the planted one,
since the request did then wait for that branch. Neither rule looks at the answer.
"""
import re
from dataclasses import dataclass, field
from statistics import median

RIGHT, DECLINED, WRONG, INVENTED = 'right', 'declined', 'wrong', 'invented'
GUESSED_RIGHT, GUESSED_WRONG = 'right guess', 'wrong guess'
WORST = 10  # how many instances explain is asked for; others may be held up with the planted one


@dataclass
class Truth:
    kind: str
    name: str  # of the requests
    request: int  # the planted one's number, which a span has in its field `n`
    stall: int  # in nanoseconds
    id: int = 0  # the planted one's, if it is a flow or an async span
    planted: set = field(default_factory=set)  # any of these names will do
    planted_with_kernel: set = field(default_factory=set)  # instead, if the kernel was recorded
    count: int = 0
    details: list = field(default_factory=list)  # patterns that a right sentence has too
    tolerance: float = 0.3  # how far the stall may be from its plan
    bystanders: set = field(default_factory=set)
    innocent: set = field(default_factory=set)
    false_kinds: set = field(default_factory=set)
    story: str = ''

    def wanted(self, with_kernel):
        return with_kernel and self.planted_with_kernel or self.planted


def disturbed(truth, durations):
    """Whether the requests' durations, by the program's clock, stray from what was planned."""
    usual = median(durations)
    if truth.kind == 'none':
        return max(durations) > 1.2 * usual
    took = durations[truth.request]
    slower = sum(other >= took for other in durations)
    return abs((took - usual) / truth.stall - 1) > truth.tolerance or \
        usual > truth.stall / 2 or slower >= WORST


def find_instance(truth, instances):
    if truth.kind == 'none':
        return instances[0] if instances else None
    for instance in instances:
        if instance.get('id') == truth.id or instance.get('fields', {}).get('n') == truth.request:
            return instance
    return None


def words(value):
    """The names in a sentence, or anywhere in a piece of JSON."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return {word for item in value for word in words(item)}
    return set(re.findall(r'\w+(?:\.\w+)*', value)) if isinstance(value, str) else set()


def gives_count(sentence, count):
    without_times = re.sub(r'[\d.]+ ?(ns|us|ms|s|%)(?!\w)', '', sentence)
    return re.search(rf'(?<![\d.]){count}(?!\d)', without_times)


def kind_of(cause):
    """To be blocked on another thread says nothing yet, so then the end of the chain counts."""
    chain = cause.get('chain') if cause.get('kind') == 'blocked' else None
    return (chain[-1] if chain else cause).get('kind')


def judge_claim(truth, sentence, causes, with_kernel):
    said, listed = words(sentence), words(causes)
    wanted = truth.wanted(with_kernel)
    if (said | listed) & truth.bystanders or kind_of(causes[0]) in truth.false_kinds:
        return WRONG
    if said & wanted and listed & wanted:
        whole = all(re.search(detail, sentence) for detail in truth.details) and \
            (not truth.count or gives_count(sentence, truth.count))
        return RIGHT if whole else DECLINED
    return WRONG if words(causes[0]) & truth.innocent else DECLINED


def judge(truth, instance, with_kernel):
    """A request that is missing from the slowest was measured wrongly."""
    if instance is None:
        return WRONG
    sentence, causes = instance['summary'], instance['causes']
    unsure = not causes or causes[0].get('guess') or re.search(r"can(not|'t) tell", sentence)
    if truth.kind == 'none':
        return RIGHT if unsure else INVENTED
    verdict = judge_claim(truth, sentence, causes, with_kernel) if causes else DECLINED
    if unsure:
        return {RIGHT: GUESSED_RIGHT, WRONG: GUESSED_WRONG, DECLINED: DECLINED}[verdict]
    return verdict
