"""One request through Python, C++ and Rust: shop.py PRICING STORE [python|c++|rust].

The last argument says which of the three is slow, once. To run it from a built checkout:

    export PKG_CONFIG_PATH=$PWD/build/meson-uninstalled PYTHONPATH=build/bindings/python
    c++ -o pricing examples/languages/pricing.cpp -Iinclude build/libbus/libbus.a
    cargo --config bindings/rust/debian.toml build --manifest-path bindings/rust/Cargo.toml \\
        --example store
    build/tools/tracebus record -o trace -- python3 examples/languages/shop.py \\
        ./pricing bindings/rust/target/debug/examples/store rust
    build/tools/tracebus explain --name request trace
"""
import asyncio
import secrets
import socket
import subprocess
import sys

import tracebus

REQUESTS = 20
SLOW_REQUEST = 12


def start(client: socket.socket, command: list[str], *files: int) -> 'subprocess.Popen[bytes]':
    return subprocess.Popen(command, stdin=client.fileno(), stdout=client.fileno(), pass_fds=files)


@tracebus.span('shop.authorize')
async def authorize(slow: bool) -> None:
    await asyncio.sleep(0.4 if slow else 0.001)


async def main(pricing: str, store: str, slow_one: str = 'none') -> None:
    to_pricing, from_shop = socket.socketpair()
    to_store, from_pricing = socket.socketpair()
    with from_shop, to_store, from_pricing:
        servers = [start(from_shop, [pricing, str(to_store.fileno())], to_store.fileno()),
                   start(from_pricing, [store])]
    reader, writer = await asyncio.open_connection(sock=to_pricing)

    for item in range(REQUESTS):
        slow = slow_one if item == SLOW_REQUEST else 'none'
        traceparent = f'00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01'
        with tracebus.span('request', item=item, traceparent=traceparent):
            await authorize(slow == 'python')
            flow = tracebus.flow_id()
            tracebus.flow_begin('quote', flow)
            writer.write(f'{flow} {item} {slow}\n'.encode())
            price = int(await reader.readline())
            tracebus.flow_end('quote', flow, price=price)

    writer.close()
    await writer.wait_closed()
    for server in servers:
        server.wait()


if __name__ == '__main__':
    if len(sys.argv) < 3 or sys.argv[3:] not in ([], ['python'], ['c++'], ['rust']):
        sys.exit('usage: shop.py PRICING STORE [python|c++|rust]')
    asyncio.run(main(*sys.argv[1:]))
