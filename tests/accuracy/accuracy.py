"""Measures how often `tracebus explain` names a planted cause. scoring.py has the rules."""
import argparse
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from scoring import DECLINED, GUESSED_RIGHT, GUESSED_WRONG, INVENTED, RIGHT, WRONG
from trial import DISTURBED, FAILED, HERE, NOT_RUN, SETUPS, Version

UNSURE = (DECLINED, GUESSED_RIGHT, GUESSED_WRONG)


def seed_list(text):
    seeds = []
    for part in text.split(','):
        if not (match := re.fullmatch(r'\s*(\d+)(?:-(\d+))?\s*', part)):
            raise argparse.ArgumentTypeError(f"'{part}' is not a seed or a range such as 1-100")
        seeds += range(int(match[1]), int(match[2] or match[1]) + 1)
    return seeds


def parse_arguments():
    parser = argparse.ArgumentParser(prog='./dev accuracy', description=__doc__)
    parser.add_argument('--seeds', type=seed_list, default='1-200', help='such as 7,20-29 (1-200)')
    parser.add_argument('--mode', action='append', choices=SETUPS,
                        help='instrumented programs, recorded plain, with --sched or '
                        '--causes; or programs of one span, in the tier root, perf or proc; '
                        'may be repeated (all)')
    parser.add_argument('--tracebus', action='append', metavar='DIR',
                        help='a build folder or an installed prefix; may be repeated (build)')
    parser.add_argument('--jobs', type=int, default=2 * len(os.sched_getaffinity(0)),
                        help='seeds to run at once (two for each CPU)')
    parser.add_argument('--attempts', type=int, default=5,
                        help='runs of a seed, while the machine disturbs it (5)')
    parser.add_argument('--scale', type=int, choices=range(1, 6), default=1, metavar='1-5',
                        help='multiplies the stalls of about 55 ms, for a busy machine (1)')
    parser.add_argument('--keep', type=Path, metavar='DIR',
                        help="keep each seed's trace in a folder beneath this one")
    parser.add_argument('--show', choices=['none', 'wrong', 'failing', 'all'], default='failing',
                        help='which answers to print (failing: all but the right ones)')
    return parser.parse_args()


def print_outcome(setup, outcome, show):
    hidden = {'failing': (RIGHT, DISTURBED, NOT_RUN), 'all': (),
              'wrong': (RIGHT, DISTURBED, NOT_RUN, *UNSURE)}
    if show != 'none' and outcome.verdict not in hidden[show]:
        truth = outcome.truth
        planted = ' or '.join(sorted(truth.wanted(setup.with_kernel)))
        times = f', {truth.count} times' if truth.count else ''
        print(f'seed {outcome.seed}, {setup.label}: {outcome.verdict.upper()}\n'
              f'  planted: {truth.kind}: {planted}{times}\n  where:   {truth.story}\n'
              f'  said:    {outcome.sentence}', flush=True)


def tally(outcomes):
    """Right, declined and wrong, in that order. A failure of tracebus is a wrong answer."""
    counts = Counter(outcome.verdict for outcome in outcomes)
    return (counts[RIGHT], sum(counts[verdict] for verdict in UNSURE),
            counts[WRONG] + counts[INVENTED] + counts[FAILED])


def print_table(results):
    kinds = sorted({outcome.truth.kind for outcomes in results.values() for outcome in outcomes})
    rows = [['right/declined/wrong', *(setup.label for setup in results)]]
    for kind in kinds:
        rows.append([kind, *('/'.join(map(str, tally(o for o in outcomes if o.truth.kind == kind)))
                             for outcomes in results.values())])
    planted = [tally(o for o in outcomes if o.truth.kind != 'none')
               for outcomes in results.values()]
    rows.append([''])
    rows.append(['planted and judged', *(sum(counts) for counts in planted)])
    for column, title in enumerate((RIGHT, DECLINED, WRONG)):
        rows.append([f'  {title}', *(f'{100 * counts[column] / (sum(counts) or 1):.1f} %'
                                     for counts in planted)])
    for verdict in (GUESSED_RIGHT, GUESSED_WRONG, INVENTED, FAILED, DISTURBED, NOT_RUN):
        rows.append([verdict, *(sum(o.verdict == verdict for o in outcomes)
                                for outcomes in results.values())])
    rows.append(['reruns', *(sum(o.reruns for o in outcomes) for outcomes in results.values())])
    for title, *cells in rows:
        print(f'{title:<28}' + ''.join(f'{cell:>14}' for cell in cells))


def measure(setup, arguments, scratch):
    def run(seed):
        folder = (arguments.keep or scratch) / f'{setup.version.path.name}-{setup.label}-{seed}'
        outcome = setup.run(seed, folder, arguments.attempts, arguments.scale)
        if not arguments.keep:
            shutil.rmtree(folder)
        return outcome

    outcomes = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for outcome in pool.map(run, arguments.seeds):
            print_outcome(setup, outcome, arguments.show)
            if arguments.keep:
                print(f'seed {outcome.seed} is kept in {arguments.keep}; '
                      f'its requests are named {outcome.truth.name}')
            outcomes.append(outcome)
    return outcomes


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory(prefix='tracebus-accuracy-') as name:
        scratch = Path(name)
        scratch.chmod(0o755)  # for the tiers of an ordinary user
        for number, path in enumerate(arguments.tracebus or [HERE.parents[1] / 'build']):
            try:
                version = Version(path, (arguments.keep or scratch).resolve() / f'bin{number}')
            except FileNotFoundError as error:
                sys.exit(f'accuracy: {error}')
            for family, modes in groupby(arguments.mode or SETUPS, SETUPS.get):
                setups = [family(version, mode) for mode in modes]
                results = {setup: measure(setup, arguments, scratch) for setup in setups}
                print(f'\n{version.path}')
                print_table(results)


if __name__ == '__main__':
    main()
