"""export --format otlp, decoded with OpenTelemetry's own protobuf definitions."""
from composed import US, WALL, ComposedTest
from harness import parse_json, program

TRACE, REMOTE = '4bf92f3577b34da6a3ce929d0e0e4736', '00f067aa0ba902b7'
TRACEPARENT = f'traceparent=00-{TRACE}-{REMOTE}-01'

DECODER = '''
import json, sys
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

def pairs(attributes):
    found = {}
    for pair in attributes:
        assert pair.key not in found
        kind = pair.value.WhichOneof('value')
        value = kind and getattr(pair.value, kind)
        found[pair.key] = value.hex() if kind == 'bytes_value' else value
    return found

request = ExportTraceServiceRequest.FromString(open(sys.argv[1], 'rb').read())
size = request.ByteSize()
request.DiscardUnknownFields()
assert request.ByteSize() == size
json.dump([{'name': span.name, 'trace': span.trace_id.hex(), 'id': span.span_id.hex(),
            'parent': span.parent_span_id.hex(), 'start': span.start_time_unix_nano,
            'end': span.end_time_unix_nano, 'attributes': pairs(span.attributes),
            'resource': pairs(resource.resource.attributes),
            'status': [span.status.code, span.status.message],
            'events': [[event.name, pairs(event.attributes)] for event in span.events],
            'links': [[link.trace_id.hex(), link.span_id.hex()] for link in span.links]}
           for resource in request.resource_spans for scope in resource.scope_spans
           for span in scope.spans], sys.stdout)
'''


class Otlp(ComposedTest):
    def setUp(self):
        super().setUp()
        self.python = self.reader('python')

    def exported(self, *arguments):
        """Checks that ids are sound, and that each parent is in its child's trace."""
        self.tracebus('export', '-o', self.tmp / 'out.otlp', *arguments, self.dir)
        spans = parse_json(self.execute(self.python, '-c', DECODER, self.tmp / 'out.otlp').stdout)
        traces = {span['id']: span['trace'] for span in spans}
        self.assertEqual(len(traces), len(spans))
        for span in spans:
            self.assertEqual((len(span['trace']), len(span['id'])), (32, 16))
            if span['parent'] not in ('', REMOTE):
                self.assertEqual(traces[span['parent']], span['trace'])
        return spans

    def by_name(self, lines):
        self.compose(lines)
        return {span['name']: span for span in self.exported()}

    def test_spans_have_parents_times_attributes_and_a_resource(self):
        spans = self.by_name('10 1 begin request user=ann; 20 1 begin parse; 25 1 mark retry n=2;'
                             '30 1 end parse error=ValueError; 40 1 end request status=500;'
                             '50 1 begin other')
        request, parse, other = spans['request'], spans['parse'], spans['other']
        self.assertEqual((request['start'], request['end']), (WALL + 10 * US, WALL + 40 * US))
        self.assertEqual((request['parent'], parse['parent']), ('', request['id']))
        self.assertNotEqual(other['trace'], request['trace'])
        self.assertEqual(request['attributes'], {'user': 'ann', 'status': 500, 'thread.id': 101,
                                                 'thread.name': 'worker'})
        self.assertEqual((parse['events'], parse['status']),
                         ([['retry', {'n': 2}]], [2, 'ValueError']))
        self.assertEqual(other['attributes']['tracebus.incomplete'], 'no end')
        self.assertEqual(request['resource'], {'service.name': 'fabric', 'host.name': 'host',
                                               'process.pid': 1, 'service.instance.id': '1'})

    def test_a_traceparent_takes_the_whole_request_whenever_it_comes(self):
        for begin, middle, end in (TRACEPARENT, '', ''), ('', TRACEPARENT, ''), ('', '',
                                                                                 TRACEPARENT):
            spans = self.by_name(
                f'5 1 begin main; 10 1 begin request {begin}; 20 1 span parse 11 19;'
                f'25 1 mark request {middle}; 40 1 end request {end}; 50 1 end main')
            self.assertEqual({name for name, span in spans.items() if span['trace'] == TRACE},
                             {'request', 'parse'})
            self.assertEqual(spans['request']['parent'], REMOTE)

    def test_a_malformed_traceparent_is_only_an_attribute(self):
        spans = self.by_name(f'10 1 span a 1 2 traceparent=00-{"0" * 32}-{REMOTE}-01;'
                             f'20 1 span b 1 2 traceparent=00-{TRACE}')
        self.assertEqual([span['parent'] for span in spans.values()], ['', ''])

    def test_a_flow_carries_the_trace_to_its_server_and_a_batch_links_to_the_rest(self):
        spans = self.by_name(f'''
            1 2.1 begin loop
            10 1.1 begin request {TRACEPARENT}; 11 1.1 flow_begin call 1; 12 1.2 flow_begin second 2
            20 2.1 begin handle; 21 2.1 span decode 20 21; 22 2.1 flow_step call 1
            23 2.1 flow_end second 2; 30 2.1 end handle
            40 1.1 flow_end call 1; 41 1.1 end request; 50 2.1 end loop''')
        self.assertEqual({name for name, span in spans.items() if span['trace'] == TRACE},
                         {'request', 'call', 'handle', 'decode'})
        self.assertEqual([spans[name]['parent'] for name in ('call', 'handle')],
                         [spans[name]['id'] for name in ('request', 'call')])
        self.assertEqual(spans['handle']['links'],
                         [[spans[name]['trace'], spans[name]['id']] for name in ('call', 'second')])
        self.assertEqual(spans['handle']['resource']['process.pid'], 2)

    def test_a_slow_span_has_the_sentence_that_explain_gives(self):
        self.compose(line for n in range(1, 12) for line in (
            f'{n}00000 1 begin request n={n}', f'{n}00010 1 begin query',
            f'{n}{"50000" if n == 6 else "00200"} 1 end query',
            f'{n}{"50010" if n == 6 else "00210"} 1 end request'))
        said = parse_json(self.output('explain', '--name', 'request', '--format', 'json'))
        causes = {span['attributes']['n']: span['attributes'].get('tracebus.cause')
                  for span in self.exported('--name', 'request')}
        self.assertIn('query', causes[6])
        self.assertEqual({n: cause for n, cause in causes.items() if cause},
                         {6: said['instances'][0]['summary']})
        self.assertFalse([span for span in self.exported('--no-causes')
                          if 'tracebus.cause' in span['attributes']])

    def test_every_span_of_a_real_program(self):
        self.record(program('exhibits'), 'gallery')
        self.assertEqual(len(self.exported()), len(self.spans()))

    def test_every_type_of_field(self):
        span = self.by_name(f'10 1 span s 1 2 least:1={2**63} most={2**64 - 1} flag=true '
                            'ratio:3=0x3fd0000000000000 address:5=0xbeef bytes:7=255 text="é')['s']
        expected = {'least': -2**63, 'most': str(2**64 - 1), 'ratio': 0.25, 'flag': True,
                    'address': '0xbeef', 'text': '"é', 'bytes': 'ff' + '00' * 7}
        self.assertEqual({name: span['attributes'][name] for name in expected}, expected)

    def test_a_loss_is_a_span(self):
        loss = self.by_name('10 1 mark m; 80 1 lost 30; 90 1 mark m')['tracebus.lost']
        self.assertEqual((loss['start'] - WALL, loss['end'] - WALL, loss['attributes']['count']),
                         (30 * US, 80 * US, 7))
