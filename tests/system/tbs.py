"""A reader of one sound segment that follows docs/format.md, and shares no code of libsegment."""
import bisect
import collections
import ctypes
import itertools
import struct

MASK = 2**64 - 1
KINDS = [None, 'mark', 'begin', 'end', 'span', 'counter', 'async_begin', 'async_end', 'flow_begin',
         'flow_step', 'flow_end', 'stack', 'mark', 'switch_in', 'switch_out', None, 'task']
BATCH = ('flags source stream thread tid written dropped more_written more_dropped loss ticks '
         'length lost_ends lost_begins closes opens slots words body_size').split()
DEFINITIONS, EVENTS, INDEX, FOOTER, NESTING, OUTLINE = 1, 2, 3, 4, 5, 6
EVIDENCE, COLUMNS = 8, 32

xxh3 = ctypes.CDLL('libxxhash.so.0').XXH3_64bits_withSeed
xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64], ctypes.c_uint64
unzstd = ctypes.CDLL('libzstd.so.1').ZSTD_decompress
unzstd.argtypes, unzstd.restype = [ctypes.c_char_p, ctypes.c_size_t] * 2, ctypes.c_size_t


def checksum(data, seed=0):
    return xxh3(data, len(data), seed)


def signed(word):
    return word - 2**64 if word >> 63 else word


class Bytes:
    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size:self.at]

    def number(self):
        first = self.data[self.at]
        if first == 0:
            return int.from_bytes(self.take(9)[1:], 'little')
        size = (first & -first).bit_length()
        return int.from_bytes(self.take(size), 'little') >> size

    def text(self):
        return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1].decode()

    def sized(self):
        return Bytes(self.take(self.number()))


def blocks(data):
    """Yields (offset, type, payload)."""
    magic, check, version, at, required = struct.unpack_from('<8sQIII', data)
    assert (magic, check) == (b'\x89TBS\r\n\x1a\n', checksum(data[16:at]))
    assert version in (1, 2) and required & ~1 == 0
    while at < len(data):
        magic, size, check = struct.unpack_from('<IIQ', data, at)
        content = data[at + 16:at + 16 + size]
        assert (magic, check) == (0xb17bc5f5, checksum(content, size))
        yield at, content[0], content[1:]
        at += 16 + size


def unzigzag(code):
    return code >> 1 ^ -(code & 1)


def unpack_rows(body, count, ticks):
    """Yields (ticks, cpu, shape, words, blob)."""
    slots, last, cpu = [], {}, None
    while count:
        code = body.number()
        if code == 0:
            cpu = body.number()
            cpu = cpu - 1 if cpu else None
            continue
        if code == 2:
            shape = body.number()
            size = shape >> 22 & 63
            slot = {'shape': shape, 'words': [0] * size, 'strides': [0] * size, 'blob': b''}
            slot['next'] = slot
            if shape >> 29 & 1:
                slot['words'][0] = body.number()
            slots.append(slot)
            continue
        if code & 1:
            slot, gap = last['next'], code >> 1
        else:
            slot = last['next'] = slots[(code - 4) // 4]
            gap = body.number()
            if code % 4 == 0:
                for i in range(slot['shape'] >> 29 & 1, len(slot['words'])):
                    slot['strides'][i] = unzigzag(body.number())
        slot['words'] = [(w + s) & MASK for w, s in zip(slot['words'], slot['strides'])]
        if slot['shape'] >> 28 & 1 and (code := body.number()):
            spelling = body
            if code % 2 == 0:
                spelling = Bytes(body.data[code // 2:])
                code = spelling.number()
            slot['blob'] = spelling.take(code // 2)
        last, ticks, count = slot, ticks + gap, count - 1
        yield ticks, cpu, slot['shape'], slot['words'], slot['blob']
    assert not body


def values(body, count):
    head, = body.take(1)
    width = head & 127
    data = body.take((count * width + 7) // 8)
    low = [int.from_bytes(data[at // 8:at // 8 + 9], 'little') >> at % 8 & (1 << width) - 1
           for at in (i * width for i in range(count))]
    if head & 128:
        exceptions, at = body.number(), -1
        for skip, high in zip(values(body, exceptions), values(body, exceptions)):
            at += skip + 1
            low[at] |= high << width
    return low


def column(body, count):
    if count < 4:
        first, stride, codes = body.number(), 0, [body.number() for _ in range(count - 1)]
    elif (mode := body.number()) == 0:
        return values(body, count)
    elif mode == 1:
        base = body.number()
        return [base + unzigzag(code) & MASK for code in values(body, count)]
    else:
        first, stride, codes = body.number(), unzigzag(body.number()), values(body, count - 1)
    return list(itertools.accumulate(
        codes, lambda word, code: word + stride + unzigzag(code) & MASK, initial=first))


def slot_order(body, slots, count):
    if len(slots) == 1:
        return [0] * count
    if not body.number():
        return values(body, count)
    order, last = [], slots[0]
    for code in values(body, count):
        if code:
            last['next'] = code - 1
        order.append(last['next'])
        last = slots[last['next']]
    return order


def unpack_columns(body, ticks):
    """Yields (ticks, cpu, shape, words, blob)."""
    slots, blobs, cpu = [], [], 0
    while body:
        count = body.number()
        for _ in range(body.number()):
            shape = body.number()
            key = [body.number()] if shape >> 29 & 1 else []
            slots.append({'shape': shape, 'key': key, 'next': len(slots)})
        cpus, at = {}, 0
        for _ in range(body.number()):
            at += body.number()
            cpus[at] = body.number()
        order, gaps = slot_order(body, slots, count), values(body, count)
        while code := body.number():
            blobs.append(body.take(code - 1))
        for number, events in sorted(collections.Counter(order).items()):
            slot = slots[number]
            stored = (slot['shape'] >> 22 & 63) + (slot['shape'] >> 28 & 1) - len(slot['key'])
            slot['columns'] = [iter(column(body, events)) for _ in range(stored)]
        for i, number in enumerate(order):
            slot, ticks, cpu = slots[number], ticks + gaps[i], cpus.get(i, cpu)
            words = slot['key'] + [next(words) for words in slot['columns']]
            blob = blobs[words.pop()] if slot['shape'] >> 28 & 1 else b''
            yield ticks, cpu - 1 if cpu else None, slot['shape'], words, blob


def batch_header(data):
    header = data.sized()
    return {name: header.number() for name in BATCH}


def field_value(kind, word, blob):
    if kind in (6, 7):
        data = blob.take(word >> 2)
        text = data.decode() + '…' * (word & 1) if kind == 6 else data.hex()
        return None if word & 2 else text
    if kind == 3:
        real, = struct.unpack('<d', struct.pack('<Q', word))
        return {'nan': 'NaN', 'inf': 'Infinity', '-inf': '-Infinity'}.get(str(real), real)
    return {1: signed, 2: int, 4: bool, 5: hex, 8: hex}[kind](word)


class Segment:
    """`events` has the keys of `dump --format jsonl`, in the order of the file."""

    def __init__(self, path):
        data = path.read_bytes()
        self.host = Bytes(data[48:120]).text()
        self.blocks = list(blocks(data))
        self.samples, self.rate, self.sources, self.sites, self.annotations = {}, 0, {}, {}, set()
        self.batches, self.events, self.evidence = [], [], []
        for _, kind, payload in self.blocks:
            if kind == DEFINITIONS:
                self.define(Bytes(payload))
        self.ticks = sorted(self.samples)
        for offset, kind, payload in self.blocks:
            if kind == EVENTS:
                self.add_batch(offset, Bytes(payload))

    def define(self, items):
        while items:
            kind, item = items.number(), items.sized()
            first = item.number()
            if kind == 1:
                self.rate = first
                ticks = signed(item.number())
                self.samples[ticks] = signed(item.number())
            elif kind == 2:
                self.sources[first] = {'process': item.number(), 'pid': item.number()}
            elif kind == 3:
                site, kind, _ = item.number(), item.number(), item.number()
                name, _, _ = item.text(), item.text(), item.number()
                fields = [(item.number(), item.text()) for _ in range(item.number())]
                self.sites[first, site] = KINDS[kind], name, fields
            elif kind >= 16:
                self.annotations.add((first, kind, item.data[item.at:]))

    def monotonic(self, batch, ticks):
        if batch['flags'] & 1:
            return ticks
        rank = bisect.bisect_right(self.ticks, ticks)
        base = self.ticks[max(rank - 1, 0)]
        rise, run = 10**9, self.rate
        if 0 < rank < len(self.ticks):
            rise, run = self.samples[self.ticks[rank]] - self.samples[base], self.ticks[rank] - base
        return self.samples[base] + ((ticks - base) * ((rise << 48) // run) >> 48)

    def add_batch(self, offset, payload):
        batch = batch_header(payload)
        self.batches.append({**batch, 'offset': offset})
        events = self.evidence if batch['flags'] & EVIDENCE else self.events
        who = {'host': self.host, 'pid': self.sources[batch['source']]['pid'], 'tid': batch['tid']}
        if batch['loss']:
            count = None if batch['loss'] == 4 else batch['more_written'] + batch['more_dropped']
            end = self.monotonic(batch, batch['ticks'] + batch['length'])
            events.append({**who, 'ts': end, 'kind': 'lost', 'count': count})
            return
        body = payload.data[payload.at:]
        if batch['flags'] & 2:
            room = ctypes.create_string_buffer(batch['body_size'])
            assert unzstd(room, len(room), body, len(body)) == len(room)
            body = room.raw
        unpacked = (unpack_columns(Bytes(body), batch['ticks']) if batch['flags'] & COLUMNS
                    else unpack_rows(Bytes(body), batch['more_written'], batch['ticks']))
        for ticks, cpu, *rest in unpacked:
            events.append({**who, 'ts': self.monotonic(batch, ticks), 'cpu': cpu,
                           **self.describe(batch, ticks, *rest)})

    def describe(self, batch, ticks, shape, words, blob):
        kind, name, fields = self.sites[batch['source'], shape & 0x3fffff]
        if shape >> 30 & 1:
            return {'kind': 'end', 'name': name, 'fields': {}}
        blob = Bytes(blob)
        values = [(key, field_value(of, word, blob)) for (of, key), word in zip(fields, words)]
        event = {'kind': kind, 'name': name}
        if kind == 'span':
            start = ticks - signed(words[0])
            event['start'] = self.monotonic(batch, start)
            event['dur'] = max(0, self.monotonic(batch, start + signed(words[1])) - event['start'])
            del values[:2]
        elif kind == 'stack':
            del values[0]
        elif kind not in ('mark', 'begin', 'end', 'switch_in'):
            key = {'counter': 'value', 'switch_out': 'preempted'}.get(kind, 'id')
            event[key] = values.pop(0)[1]
        return {**event, 'fields': dict(values)}
