"""Help, and the one line that each mistake gets."""
import re

from harness import BusTest

MISTAKES = [
    ('frobnicate', "unknown command 'frobnicate'; 'tracebus --help'"),
    ('help frobnicate', "unknown command 'frobnicate'"),
    ('dump', 'no trace to read; name a segment'),
    ('dump --colour .', "unknown option '--colour'; 'tracebus dump --help'"),
    ('dump -x .', "unknown option '-x'"),
    ('dump . --format', '--format needs a value: --format text|jsonl|csv'),
    ('dump --sequence .', '--sequence adds keys to JSON lines; add --format jsonl'),
    ('dump --format xml .', "--format cannot be 'xml'; choose from text|jsonl|csv"),
    ('dump --strict=yes .', "--strict takes no value; leave out 'yes'"),
    ('dump --from noon .', "--from cannot be 'noon'; give a time"),
    ('dump --to 2026-02-30 .', "--to cannot be '2026-02-30'"),
    ('dump --last 5 .', "--last cannot be '5'; give a duration with its unit"),
    ('dump --last 0s .', 'give a duration above zero'),
    ('dump --from +1s --last 1s .', '--from and --last both say where to start'),
    ('dump --follow --to +1s .', '--follow never ends and --to does'),
    ('dump --pid me .', "--pid cannot be 'me'; give a number"),
    ('dump --tid 4294967296 .', "--tid cannot be '4294967296'"),
    ('dump --pid 1, .', "--pid cannot be '1,'"),
    ('dump --name= .', "--name cannot be ''; give a name or a pattern"),
    ('dump --offset db1 .', 'such as db1=-250ms'),
    ('dump --offset db1=5 .', 'such as db1=-250ms'),
    ('dump --clock tsc .', 'choose from mono|raw|boot|real'),
    ('dump --\033[2J .', "unknown option '--\\x1b[2J'"),
    ('record true', 'record needs a folder for the trace; add -o DIR'),
    ('record -o trace', 'record needs a command to run'),
    ('record -o trace --ring-size big true', "--ring-size cannot be 'big'"),
    ('record -o trace --bus mine true', "unknown option '--bus'; 'tracebus record --help'"),
]


class Usage(BusTest):
    def test_a_mistake_gets_one_line_and_status_2(self):
        for arguments, message in MISTAKES:
            with self.subTest(arguments=arguments):
                done = self.tracebus(*arguments.split(), status=2, cwd=self.tmp)
                self.assertEqual(done.stdout, '')
                self.assertRegex(done.stderr, r'\Atracebus: .+; .+\n\Z|needs a value')
                self.assertIn(message, done.stderr)
        self.assertEqual(list(self.tmp.iterdir()), [])

    def test_a_path_that_is_no_trace_is_a_failure(self):
        (self.tmp / 'notes.txt').write_text('not a segment\n' * 100)
        for path in self.tmp / 'absent', self.tmp / 'notes.txt', self.tmp:
            done = self.tracebus('dump', path, status=1)
            self.assertRegex(done.stderr, rf'\Atracebus: .*{re.escape(str(path))}.*\n\Z')

    def test_every_command_has_help_with_an_example(self):
        overview = self.tracebus('--help').stdout
        self.assertEqual(self.tracebus(status=2).stderr, overview)
        commands = re.findall(r'^  (\w+)  +\w', overview, re.MULTILINE)
        self.assertLessEqual({'record', 'dump'}, set(commands))
        for command in commands:
            with self.subTest(command=command):
                text = self.tracebus(command, '--help').stdout
                self.assertEqual(self.tracebus('help', command).stdout, text)
                self.assertRegex(text, rf'(?s)^usage: tracebus {command}\b.*\nexample:.*{command}')
                self.assertLessEqual(max(map(len, text.splitlines())), 100)

    def test_version(self):
        self.assertRegex(self.tracebus('--version').stdout, r'^tracebus \d+\.\d+\.\d+\n$')
