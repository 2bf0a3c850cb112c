"""Completion, by pressing Tab in real shells."""
import os
import re
import threading

from harness import SOURCE, TRACEBUS, WRITERD, BusTest, wait_for

COMPLETION = SOURCE / 'packaging' / 'completion'

# What is typed before Tab, and what it adds.
CASES = [
    ('tracebus rec', 'ord'),
    ('tracebus help expl', 'ain'),
    ('tracebus dump --form', 'at'),
    ('tracebus dump --format j', 'sonl'),
    ('tracebus dump --format=c', 'sv'),
    ('tracebus dump --strict tra', 'ce/'),
    ('tracebus dump --offset a=1s --clock b', 'oot'),
    ('tracebus stats trace/o', 'ne.tbs'),
    ('tracebus export --format perf', 'etto'),
    ('tracebus dump --last tra', ''),
    ('tracebus record -o tra', 'ce/'),
    ('tracebus record -o x --on-ro', 'tate'),
    ('tracebus record -o x -- writer', 'd'),
    ('tracebus record -o x --sched -- cat trace/o', 'ne.tbs'),
    ('tracebus record -o x cat --on-ro', ''),
    ('tracebus record -o x --span f --span-in tra', 'ce/'),
    ('tracebus probes --us', 'dt'),
    ('tracebus probes --usdt trace/o', 'ne.tbs'),
    ('tracebus nonsense --form', ''),
    ('writerd --io u', 'ring'),
    ('writerd --dir tra', 'ce/'),
]


def discard(terminal):
    """The shell would block if nobody read what it draws."""
    try:
        while os.read(terminal, 65536):
            continue
    except OSError:
        os.close(terminal)


class Completion(BusTest):
    def check_shell(self, shell, setup):
        """`setup` makes Ctrl-T move the line being edited to the file `lines`."""
        self.require(shell[0], 'setsid')
        self.dir.mkdir()
        (self.dir / 'one.tbs').touch()
        (self.tmp / 'setup').write_text(f'{setup}\n: >lines\n')
        self.start_writerd()
        terminal, side = os.openpty()
        self.spawn('setsid', '--ctty', *shell, stdin=side, stdout=side, stderr=side, cwd=self.tmp,
                   env={'PATH': f'{TRACEBUS.parent}:{WRITERD.parent}:/usr/bin:/bin',
                        'HOME': str(self.tmp), 'TERM': 'xterm'})
        os.close(side)
        threading.Thread(target=discard, args=[terminal], daemon=True).start()
        lines = self.tmp / 'lines'
        os.write(terminal, b'. ./setup\n')
        wait_for(lines.exists, 'the shell')

        options = re.findall(r'(?m)^  (--[a-z-]+)', self.execute(WRITERD, '--help').stdout)
        cases = CASES + [(f'tracebus status --bus {self.bus[:-1]}', self.bus[-1])]
        cases += [(f'writerd {option[:-1]}', option[-1]) for option in options
                  if sum(other.startswith(option[:-1]) for other in options) == 1]
        for count, (typed, _) in enumerate(cases, 1):
            os.write(terminal, f'{typed}\t\x14'.encode())
            wait_for(lambda: lines.read_text().count('\n') == count, typed)
        self.assertEqual([line.rstrip(' =/') for line in lines.read_text().splitlines()],
                         [(typed + added).rstrip('/') for typed, added in cases])

    def test_bash(self):
        self.check_shell(['bash', '--norc', '-i'], f'''
            . '{COMPLETION}/tracebus.bash'
            bind -x '"\\C-t": echo "$READLINE_LINE" >>lines; READLINE_LINE=' ''')

    def test_zsh(self):
        self.check_shell(['zsh', '-f', '-i'], f'''
            fpath=('{COMPLETION}' $fpath)
            autoload compinit && compinit -u -D
            take() {{ print -r -- $BUFFER >>lines; BUFFER= }}
            zle -N take && bindkey -e && bindkey '^T' take''')
