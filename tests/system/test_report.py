"""tracebus report: the page, in a real Chromium, with clicks and keys."""
import base64
import json
import os
import re
import urllib.request
from pathlib import Path

from composed import ComposedTest
from harness import PATIENCE, SOURCE, program, wait_for
from test_explain_tail import requests, three_causes

ENTER, ESCAPE, TAB = '\ue007', '\ue00c', '\ue004'
HOSTILE = '</script><img/src=x/onerror=document.title="hacked"><!--'


class Browser:
    """As much of the WebDriver protocol as these tests need."""

    def __init__(self, driver, profile):
        port = next(found[1] for line in driver.stdout
                    if (found := re.search(r'started successfully on port (\d+)', line)))
        self.url = f'http://127.0.0.1:{port}/session'
        arguments = ['--headless', '--no-sandbox', '--disable-gpu', '--disable-dev-shm-usage',
                     '--window-size=1200,2000', f'--user-data-dir={profile}',
                     '--disable-background-networking', '--host-resolver-rules=MAP * ~NOTFOUND']
        session = self.call('', capabilities={'alwaysMatch': {
            'goog:chromeOptions': {'args': arguments}, 'goog:loggingPrefs': {'browser': 'ALL'}}})
        self.url += '/' + session['sessionId']

    def call(self, path, method='POST', **body):
        data = json.dumps(body).encode() if method == 'POST' else None
        request = urllib.request.Request(self.url + path, data, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE) as response:
            return json.load(response)['value']

    def evaluate(self, expression):
        return self.call('/execute/sync', script=f'return {expression}', args=[])

    def text(self, selector='main'):
        return self.evaluate(f'document.querySelector({json.dumps(selector)}).innerText')

    def click(self, selector):
        element, = self.call('/element', using='css selector', value=selector).values()
        self.call(f'/element/{element}/click')

    def press(self, key):
        self.call('/actions', actions=[{'type': 'key', 'id': 'keyboard', 'actions': [
            {'type': 'keyDown', 'value': key}, {'type': 'keyUp', 'value': key}]}])

    def prefer(self, scheme):
        self.call('/goog/cdp/execute', cmd='Emulation.setEmulatedMedia',
                  params={'features': [{'name': 'prefers-color-scheme', 'value': scheme}]})

    def photograph(self, name):
        """For people to look at, if SCREENSHOTS names a folder."""
        if 'SCREENSHOTS' in os.environ:
            Path(os.environ['SCREENSHOTS'], f'{name}.png').write_bytes(
                base64.b64decode(self.call('/screenshot', 'GET')))


class ReportCase(ComposedTest):
    def report(self, *arguments, **options):
        self.page = self.tmp / 'report.html'
        return self.tracebus('report', '-o', self.page, *arguments, self.dir, **options)


class PageTest(ReportCase):
    def open_browser(self):
        self.require('chromium', 'chromedriver')
        self.browser = Browser(self.spawn('chromedriver', '--port=0'), self.tmp / 'profile')
        self.addCleanup(self.browser.call, '', 'DELETE')

    def show(self, *arguments, **options):
        self.report(*arguments, **options)
        self.browser.call('/url', url='about:blank')
        self.browser.call('/url', url=self.page.as_uri())

    def check_clean(self):
        """No error, and nothing that the page's policy had to refuse to load."""
        self.assertEqual(self.browser.call('/se/log', type='browser'), [])

    def is_open(self):
        return self.browser.evaluate('document.querySelector("dialog").open')

    def follow_link(self, selector, heading):
        """The browser tells the page of its new address some time after the click."""
        self.browser.click(selector)
        wait_for(lambda: self.browser.text('h1') == heading, f'the heading {heading!r}')

    def test_the_page(self):
        """One browser serves all the checks, since it is slow to start."""
        self.open_browser()
        for check in (self.check_causes_and_clicks, self.check_keyboard, self.check_colours,
                      self.check_overview, self.check_hostile_text_and_losses, self.check_empty):
            with self.subTest(check.__name__):
                check()
                self.check_clean()

    def check_causes_and_clicks(self):
        browser = self.browser
        self.compose(requests(5000, lambda n, tenant: {
            **three_causes(n, tenant), 'query': 6000 * (n % 50 == 11 and tenant == 'initech')}))
        self.show('--name', 'request')
        browser.photograph('light')
        self.assertRegex(browser.text(), r'(?s)Latency of request.*5,000.*in lock\s+6\d %\s+10\s.*'
                                         r'in query.*in parse.*estimate.*tenant=initech')
        browser.click('td button')
        browser.photograph('instance')
        self.assertRegex(browser.text('dialog'), r'(?s)request took 30\.\d ms .* in lock.*Timeline')
        self.assertIn('the cause', browser.text('tr.cause'))
        self.assertGreater(browser.evaluate(
            '[...document.querySelectorAll("dialog .box")].find(box => box.innerText == "lock")'
            '.offsetWidth / document.querySelector("dialog .boxes").offsetWidth'), 0.95)
        browser.click('dialog .close')
        self.assertFalse(self.is_open())
        browser.click('.outlier')
        self.assertTrue(self.is_open())
        browser.press(ESCAPE)
        self.assertIn('query', browser.text('.flame'))
        browser.click('.flame .box:nth-child(2)')
        self.assertNotIn('query', browser.text('.flame'))

    def check_keyboard(self):
        self.show('--name', 'request')
        for key in TAB, TAB, ENTER:
            self.browser.press(key)
        self.assertIn(' in query', self.browser.text('dialog h2'))
        self.browser.press(ESCAPE)
        self.assertFalse(self.is_open())
        self.assertEqual(self.browser.evaluate('document.activeElement.innerText'), 'in query')

    def check_colours(self):
        for scheme in 'dark', 'light':
            self.browser.prefer(scheme)
            self.browser.photograph(f'{scheme}-scheme')
            page, text = (int(re.search(r'\d+', self.browser.evaluate(
                f'getComputedStyle(document.body).{colour}'))[0])
                for colour in ('backgroundColor', 'color'))
            self.assertGreater(text - page if scheme == 'dark' else page - text, 150)

    def check_overview(self):
        self.show()
        self.browser.photograph('overview')
        self.assertEqual(re.findall(r'^(\w+)\s+span\s+5,000', self.browser.text(), re.M),
                         ['request', 'query', 'parse', 'lock'])
        self.follow_link('tr:nth-child(4) a', 'Latency of lock')
        self.follow_link('main > a', 'Latency report')

    def check_hostile_text_and_losses(self):
        name = HOSTILE.replace('=', ':')
        self.compose([f'{1000 * n + time} 1 {edge} {name} key={HOSTILE}' for n in range(50)
                      for time, edge in ((0, 'begin'), (900 if n == 7 else 100, 'end'))] +
                     ['60000 1 lost 55000', '60001 1 mark back'])
        self.show('--name', '*')
        self.assertEqual(self.browser.text('h1'), f'Latency of {name}')
        self.assertIn('7 events were lost', self.browser.text('.warning'))
        self.assertGreater(self.browser.evaluate('document.querySelectorAll(".loss").length'), 3)
        self.browser.click('.outlier')
        self.assertIn('</script><img/src=x', self.browser.text('dialog tbody'))
        self.assertEqual(self.browser.evaluate('document.images.length'), 0)

    def check_empty(self):
        self.compose('10 1 mark lonely')
        self.show()
        self.assertIn('no spans or flows', self.browser.text())
        self.show('--name', 'request', status=1)
        self.assertIn("no span or flow is named 'request'", self.browser.text())
        self.dir = self.tmp / 'nothing'
        self.record('true')
        self.show()
        self.assertIn('holds no events', self.browser.text())


class FileTest(ReportCase):
    def test_the_page_stays_small_whatever_the_trace_holds(self):
        lines = []
        for n in range(8 * 12):
            lines += ['origin', f'begin top{n % 8} {"<" * 200}']
            for k in range(120):
                lines += [f'begin {"<" * 100}{k} {"<" * 100}', f'end {"<" * 100}{k}']
            lines += ['sleep 1', f'end top{n % 8}']
        self.record(program('script'), input='\n'.join(lines) + '\n')
        self.report('--name', 'top*', '--tail', '50%')
        self.assertTrue(1_000_000 < self.page.stat().st_size < 3_000_000, self.page.stat().st_size)

    def test_the_names_with_most_time_get_the_sections_even_if_they_come_late(self):
        self.compose(f'{100 * n + time} 1 {edge} name{n // 20}' for n in range(20 * 30)
                     for time, edge in ((0, 'begin'), (1 + n // 20, 'end')))
        self.report()
        data = json.loads(re.search(r'{"events":.*}', self.page.read_text())[0].split('</')[0])
        self.assertEqual([section['name'] for section in data['sections']],
                         [f'name{n}' for n in range(29, 21, -1)])
        self.assertEqual([row['section'] for row in data['overview']], [*range(8)] + [-1] * 22)
        self.assertEqual({sum(cell[2] for cell in section['heat']['cells'])
                          for section in data['sections']}, {20})

    def test_it_does_not_overwrite_the_trace(self):
        self.compose('10 1 mark lonely')
        segment, = self.dir.iterdir()
        self.assertIn('is an input',
                      self.tracebus('report', '-o', segment, self.dir, status=2).stderr)
        self.assertEqual(self.verify()['events'], 1)

    def test_the_script_passes_the_linter_and_the_type_checker(self):
        self.require('eslint', 'tsc')
        folder = SOURCE / 'tools' / 'report'
        env = {'NODE_PATH': '/usr/share/nodejs'}  # where Debian keeps what they need
        for command in ('eslint', folder / 'report.js'), ('tsc', '--project', folder):
            done = self.execute(*command, env=env, status=None, cwd=folder)
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
