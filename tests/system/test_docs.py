"""The manual against the product: its examples, options and links."""
import re
import shlex

from compiled import flags_of
from harness import BUILD, SOURCE, TRACEBUS, WRITERD, BusTest, sanitizers

PAGES = {path: path.read_text()
         for path in sorted([*SOURCE.glob('*.md'), *SOURCE.glob('docs/*.md')])}
README = PAGES[SOURCE / 'README.md']
FENCED = re.compile(r'^```(\w*)\n(.*?)^```$', re.MULTILINE | re.DOTALL)
OPTION = re.compile(r'(?<![\w-])--[a-z][a-z-]*')

# What the fragments take for granted.
PRELUDE = '''
#include <signal.h>
#include <stdio.h>
#include <tracebus/bus.h>
#include <tracebus/reader.h>
extern const char *name, *table;
extern uint64_t rows, size, key;
extern void *code;
extern int worker_tid;
extern struct job { uint64_t id; } job;
void receive(struct job *), work(struct job *), send(struct job *);
'''

# Options of other programs that the manual names outside any command line.
FOREIGN_OPTIONS = {'--prefix', '--seed'}


def blocks(text, *languages):
    return [code for language, code in FENCED.findall(text) if language in languages]


def prose(text):
    return FENCED.sub('', text)


def anchors(text):
    titles = re.findall(r'^#+ (.*)', prose(text), re.MULTILINE)
    return {re.sub(r'[^\w -]', '', title.lower()).replace(' ', '-') for title in titles}


def command_lines(text):
    """The simple commands in code blocks and code spans."""
    code = ''.join(blocks(text, '', 'sh', 'console')).replace('\\\n', ' ')
    spans = re.findall(r'`([^`]+)`', prose(text))
    for line in code.splitlines() + [span.replace('\n', ' ') for span in spans]:
        yield from re.split(r" \| |&&|;|\$\(| -- | # ", re.sub(r"'[^']*'", '', line))


class Examples(BusTest):
    def test_fragments_compile_and_programs_run(self):
        examples = [(page, code) for page, text in PAGES.items() for code in blocks(text, 'c')]
        self.assertGreater(len(examples), 4)
        compiler = 'gcc', '-Wall', '-Werror', '-Wno-unused', '-xc', '-', *sanitizers()
        self.record(BUILD / 'examples' / 'hello')
        for page, code in examples:
            with self.subTest(page=page.name, code=code.splitlines()[0]):
                if 'int main(' in code:
                    package = 'libbus-reader' if 'reader.h' in code else 'libbus'
                    self.execute(*compiler, *flags_of(package), input=code, cwd=self.tmp)
                    self.execute(self.tmp / 'a.out', cwd=self.tmp)
                else:
                    self.execute(*compiler, '-fsyntax-only', f'-I{SOURCE}/include',
                                 input=f'{PRELUDE}void fragment(void) {{\n{code}}}')

    def test_the_first_program_does_what_the_readme_shows(self):
        self.assertEqual(blocks(README, 'c')[0], (SOURCE / 'examples/hello.c').read_text())
        for name, folder in [('build', BUILD), ('include', SOURCE / 'include'),
                             ('examples', SOURCE / 'examples')]:
            (self.tmp / name).symlink_to(folder)
        lines = blocks(README, 'console')[0].splitlines()
        printed = []
        for command in (shlex.split(line[2:]) for line in lines if line.startswith('$ ')):
            flags = sanitizers() if command[0] == 'cc' else []
            printed += self.execute(*command, *flags, cwd=self.tmp).stdout.splitlines()

        def steady(lines):
            return [re.sub(r'\d+[./]\d+|cpu\d+', '', line).split() for line in lines]
        self.assertEqual(steady(printed), steady(line for line in lines if line[0] != '$'))


class Options(BusTest):
    def setUp(self):
        super().setUp()
        overview = self.tracebus('--help').stdout
        programs = {f'tracebus {name}': [TRACEBUS, name]
                    for name in re.findall(r'^  (\w+)  +\w', overview, re.MULTILINE)}
        self.options = {
            name: set(re.findall(r'^  (?:-\w, )?(--[a-z-]+)',
                                 self.execute(*command, '--help').stdout, re.MULTILINE))
            for name, command in {**programs, 'writerd': [WRITERD]}.items()}
        self.known = set().union(*self.options.values(), {'--version'})

    def test_every_option_is_documented(self):
        self.assertGreater(len(self.known), 30)
        self.assertEqual(self.known - set(OPTION.findall(''.join(PAGES.values()))), set())

    def test_every_option_shown_exists(self):
        wrong = []
        for page, text in PAGES.items():
            for line in command_lines(text):
                ours = re.search(r'(?:^|[ /=])(tracebus [a-z]+|writerd) (.*)', line)
                if ours and ours[1] in self.options:
                    unknown = set(OPTION.findall(ours[2])) - self.options[ours[1]] - {'--version'}
                elif line.startswith('--'):
                    unknown = set(OPTION.findall(line)) - self.known - FOREIGN_OPTIONS
                else:
                    continue
                wrong += [(page.name, line, option) for option in unknown]
        self.assertEqual(wrong, [])


class Links(BusTest):
    def test_every_relative_link_and_anchor_resolves(self):
        links = [(page, link) for page, text in PAGES.items()
                 for link in re.findall(r'\]\(([^):\s]+)\)', prose(text))]
        self.assertGreater(len(links), 30)
        broken = []
        for page, link in links:
            path, _, anchor = link.partition('#')
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append(f'{page.name}: {link}')
        self.assertEqual(broken, [])
