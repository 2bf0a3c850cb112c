// C++20 coroutines that are suspended inside one scope, and resumed in another order or thread.
#include <coroutine>
#include <exception>
#include <thread>
#include <tracebus/bus.h>

namespace
{

struct Job {
    struct promise_type {
        Job get_return_object()
        {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        static std::suspend_never initial_suspend()
        {
            return {};
        }
        static std::suspend_never final_suspend() noexcept
        {
            return {};
        }
        static void return_void()
        {
        }
        static void unhandled_exception()
        {
            std::terminate();
        }
    };
    std::coroutine_handle<> handle;
};

Job serve(int number)
{
    {
        TBUS_SCOPE("job", TBUS_I64("number", number));
        co_await std::suspend_always();
        TBUS_MARK("before", TBUS_I64("number", number));
    }
    TBUS_MARK("after", TBUS_I64("number", number));
}

} // namespace

int main()
{
    tbus_open(nullptr);
    TBUS_SCOPE("loop");
    Job first = serve(1), second = serve(2), third = serve(3);
    first.handle.resume();
    Job fourth = serve(4);
    std::thread([&] { third.handle.resume(); }).join();
    second.handle.resume();
    fourth.handle.resume();
}
