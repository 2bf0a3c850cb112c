// The C++ part of shop.py. It answers each line "FLOW ITEM SLOW" with a price, for which it asks
// the store on the socket that its argument names.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <string>
#include <thread>
#include <tracebus/bus.h>
#include <unistd.h>

using namespace std::chrono_literals;

static long ask_store(FILE *store, long item, const std::string &slow)
{
    char answer[32];
    uint64_t flow = tbus_flow_id();
    TBUS_FLOW_BEGIN("stock", flow);
    dprintf(fileno(store), "%s %ld %s\n", std::to_string(flow).c_str(), item, slow.c_str());
    long stock = fgets(answer, sizeof answer, store) ? std::stol(answer) : 0;
    TBUS_FLOW_END("stock", flow);
    return stock;
}

static long discount(long stock, bool slow)
{
    TBUS_SCOPE("pricing.discount", TBUS_I64("stock", stock));
    std::this_thread::sleep_for(slow ? 400ms : 1ms);
    return stock / 10;
}

int main(int argc, char **argv)
{
    FILE *store = argc == 2 ? fdopen(std::stoi(argv[1]), "r") : nullptr;
    if (!store)
        return 2;
    tbus_open(nullptr);
    uint64_t flow;
    long item;
    for (std::string slow; std::cin >> flow >> item >> slow;) {
        long price = 100;
        {
            TBUS_SCOPE("pricing.quote", TBUS_I64("item", item));
            TBUS_FLOW_STEP("quote", flow);
            price -= discount(ask_store(store, item, slow), slow == "c++");
        }
        std::cout << price << std::endl;
    }
    fclose(store);
}
