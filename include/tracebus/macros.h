/*
 * What the macros of <tracebus/bus.h> are made of. Include that header, not this one: a name that
 * ends in an underscore may change in any release.
 *
 * A field is a tuple (name, type, value). A site's names and types go into a static
 * descriptor, so that an event passes only its values.
 */
#ifndef TRACEBUS_MACROS_H
#define TRACEBUS_MACROS_H

#ifdef __cplusplus
#define TBUS_CAST_(type, value) static_cast<type>(value)
#define TBUS_ADDRESS_(pointer) reinterpret_cast<uintptr_t>(pointer)
#define TBUS_NULL_ nullptr
#define TBUS_ASSERT_ static_assert
#else
#define TBUS_CAST_(type, value) ((type)(value))
#define TBUS_ADDRESS_(pointer) ((uintptr_t)(pointer))
#define TBUS_NULL_ NULL
#define TBUS_ASSERT_ _Static_assert
#endif

#define TBUS_INLINE_ \
    static inline __attribute__((__always_inline__, __no_instrument_function__, __unused__))

TBUS_INLINE_ struct tbus_value tbus_value_(uint64_t bits, uint64_t size)
{
    struct tbus_value value = {bits, size};
    return value;
}

/* These take their argument by type, so that a value of the wrong sort is a compiler error. */
TBUS_INLINE_ uint64_t tbus_f64_(double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

TBUS_INLINE_ uint64_t tbus_str_(const char *text)
{
    return TBUS_ADDRESS_(text);
}

TBUS_INLINE_ uint64_t tbus_ptr_(const volatile void *pointer)
{
    return TBUS_ADDRESS_(pointer);
}

/* Pointers to functions are welcome too. */
#ifdef __cplusplus
extern "C++" {
template <typename T> TBUS_INLINE_ uint64_t tbus_ptr_(T *pointer)
{
    return TBUS_ADDRESS_(pointer);
}
}
#endif
#define TBUS_POINTER_(pointer) __extension__ tbus_ptr_(pointer)

#define TBUS_INTEGER_(value) tbus_value_(TBUS_CAST_(uint64_t, value), 0)
#define TBUS_FLOAT_(value) tbus_value_(tbus_f64_(TBUS_CAST_(double, value)), 0)
#define TBUS_SIZED_(address, size) tbus_value_(address, TBUS_CAST_(uint64_t, size))

/*
 * A C string in an array of that size, or 0 if its type does not tell. An array of one is taken for
 * the old way to write a flexible member. The optimiser may know a size where the type has none.
 */
TBUS_INLINE_ struct tbus_value tbus_c_string_(const char *text, size_t array, size_t object)
{
    size_t size = array > 1 ? array : object <= UINT32_MAX ? object : 0;
    return tbus_value_(tbus_str_(text), TBUS_UNTIL_NUL - size);
}

#ifdef __cplusplus
extern "C++" {
/* The second argument ranks these: an array first, then a pointer, then a string class. */
template <int N> struct tbus_rank_ : tbus_rank_<N - 1> {
};
template <> struct tbus_rank_<0> {
};

template <size_t N> TBUS_INLINE_ tbus_value tbus_text_(const char (&text)[N], tbus_rank_<2>)
{
    return tbus_c_string_(text, N, __builtin_object_size(text, 1));
}

TBUS_INLINE_ tbus_value tbus_text_(const char *text, tbus_rank_<1>)
{
    return tbus_c_string_(text, 0, __builtin_object_size(text, 1));
}

template <typename T>
TBUS_INLINE_ auto tbus_text_(const T &text, tbus_rank_<0>)
    -> decltype(TBUS_SIZED_(tbus_str_(text.data()), text.length()))
{
    /* An empty view may have no data, but it is not a null string. */
    return tbus_value_(tbus_str_(text.length() ? text.data() : ""), text.length());
}
}
#define TBUS_TEXT_(text) tbus_text_(text, tbus_rank_<2>())
#else
/* An array of unknown size is compatible with every other, and sizeof must not see it. */
#define TBUS_IS_SIZED_(type) \
    (__builtin_types_compatible_p(type, char[]) && !__builtin_types_compatible_p(type, char[1]))
#define TBUS_ARRAY_SIZE_(type) \
    sizeof(*__builtin_choose_expr(TBUS_IS_SIZED_(type), (type *)0, (char *)0))
#define TBUS_TEXT_(text) \
    tbus_c_string_(text, TBUS_ARRAY_SIZE_(__typeof__(text)), __builtin_object_size(text, 1))
#endif

/* A counter keeps the type of its expression, which is evaluated once. */
#ifdef __cplusplus
extern "C++" {
template <typename T> constexpr tbus_type tbus_number_type_()
{
    return T(1) / T(2) > T(0) ? TBUS_TYPE_F64 : T(-1) > T(0) ? TBUS_TYPE_U64 : TBUS_TYPE_I64;
}
template <typename T> auto tbus_promoted_(const T &value, int) -> decltype(+value);
template <typename T> int64_t tbus_promoted_(const T &scoped_enum, long);
}
#define TBUS_NAME_LEVEL_TYPE_(name, value, ...) \
    constexpr tbus_type tbus_level_type_ = tbus_number_type_<decltype(tbus_promoted_(value, 0))>();
#define TBUS_LEVEL_TYPE_(value) tbus_level_type_
#else
#define TBUS_NAME_LEVEL_TYPE_(...)
/* clang-format off */
#define TBUS_LEVEL_TYPE_(value) \
    _Generic((value) + 0L, float: TBUS_TYPE_F64, double: TBUS_TYPE_F64, \
             long double: TBUS_TYPE_F64, unsigned long: TBUS_TYPE_U64, \
             unsigned long long: TBUS_TYPE_U64, default: TBUS_TYPE_I64)
/* clang-format on */
#endif

#define TBUS_JOIN_(a, b, c) TBUS_PASTE_(a, b, c)
#define TBUS_PASTE_(a, b, c) a##b##c
#define TBUS_NAME_(name, ...) "" name
#define TBUS_PICK_(_0, _1, _2, _3, _4, _5, _6, _7, _8, _9, _10, _11, _12, _13, _14, _15, _16, _17, \
                   _18, _19, _20, _21, _22, _23, _24, _25, _26, _27, _28, _29, _30, _31, _32, _33, \
                   _34, n, ...)                                                                    \
    n
#define TBUS_COUNT_(...)                                                                        \
    TBUS_PICK_(__VA_ARGS__, 34, 33, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, \
               17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0)

/* Applies f to every tuple that follows the event's name. */
#define TBUS_EACH_(f, ...) TBUS_JOIN_(TBUS_EACH_, TBUS_COUNT_(__VA_ARGS__), _)(f, __VA_ARGS__)
#define TBUS_EACH_0_(f, name)
#define TBUS_EACH_1_(f, name, x) f x
#define TBUS_EACH_2_(f, name, x, ...) f x TBUS_EACH_1_(f, name, __VA_ARGS__)
#define TBUS_EACH_3_(f, name, x, ...) f x TBUS_EACH_2_(f, name, __VA_ARGS__)
#define TBUS_EACH_4_(f, name, x, ...) f x TBUS_EACH_3_(f, name, __VA_ARGS__)
#define TBUS_EACH_5_(f, name, x, ...) f x TBUS_EACH_4_(f, name, __VA_ARGS__)
#define TBUS_EACH_6_(f, name, x, ...) f x TBUS_EACH_5_(f, name, __VA_ARGS__)
#define TBUS_EACH_7_(f, name, x, ...) f x TBUS_EACH_6_(f, name, __VA_ARGS__)
#define TBUS_EACH_8_(f, name, x, ...) f x TBUS_EACH_7_(f, name, __VA_ARGS__)
#define TBUS_EACH_9_(f, name, x, ...) f x TBUS_EACH_8_(f, name, __VA_ARGS__)
#define TBUS_EACH_10_(f, name, x, ...) f x TBUS_EACH_9_(f, name, __VA_ARGS__)
#define TBUS_EACH_11_(f, name, x, ...) f x TBUS_EACH_10_(f, name, __VA_ARGS__)
#define TBUS_EACH_12_(f, name, x, ...) f x TBUS_EACH_11_(f, name, __VA_ARGS__)
#define TBUS_EACH_13_(f, name, x, ...) f x TBUS_EACH_12_(f, name, __VA_ARGS__)
#define TBUS_EACH_14_(f, name, x, ...) f x TBUS_EACH_13_(f, name, __VA_ARGS__)
#define TBUS_EACH_15_(f, name, x, ...) f x TBUS_EACH_14_(f, name, __VA_ARGS__)
#define TBUS_EACH_16_(f, name, x, ...) f x TBUS_EACH_15_(f, name, __VA_ARGS__)
#define TBUS_EACH_17_(f, name, x, ...) f x TBUS_EACH_16_(f, name, __VA_ARGS__)
#define TBUS_EACH_18_(f, name, x, ...) f x TBUS_EACH_17_(f, name, __VA_ARGS__)
#define TBUS_EACH_19_(f, name, x, ...) f x TBUS_EACH_18_(f, name, __VA_ARGS__)
#define TBUS_EACH_20_(f, name, x, ...) f x TBUS_EACH_19_(f, name, __VA_ARGS__)
#define TBUS_EACH_21_(f, name, x, ...) f x TBUS_EACH_20_(f, name, __VA_ARGS__)
#define TBUS_EACH_22_(f, name, x, ...) f x TBUS_EACH_21_(f, name, __VA_ARGS__)
#define TBUS_EACH_23_(f, name, x, ...) f x TBUS_EACH_22_(f, name, __VA_ARGS__)
#define TBUS_EACH_24_(f, name, x, ...) f x TBUS_EACH_23_(f, name, __VA_ARGS__)
#define TBUS_EACH_25_(f, name, x, ...) f x TBUS_EACH_24_(f, name, __VA_ARGS__)
#define TBUS_EACH_26_(f, name, x, ...) f x TBUS_EACH_25_(f, name, __VA_ARGS__)
#define TBUS_EACH_27_(f, name, x, ...) f x TBUS_EACH_26_(f, name, __VA_ARGS__)
#define TBUS_EACH_28_(f, name, x, ...) f x TBUS_EACH_27_(f, name, __VA_ARGS__)
#define TBUS_EACH_29_(f, name, x, ...) f x TBUS_EACH_28_(f, name, __VA_ARGS__)
#define TBUS_EACH_30_(f, name, x, ...) f x TBUS_EACH_29_(f, name, __VA_ARGS__)
#define TBUS_EACH_31_(f, name, x, ...) f x TBUS_EACH_30_(f, name, __VA_ARGS__)
#define TBUS_EACH_32_(f, name, x, ...) f x TBUS_EACH_31_(f, name, __VA_ARGS__)
#define TBUS_EACH_33_(f, name, x, ...) f x TBUS_EACH_32_(f, name, __VA_ARGS__)
#define TBUS_EACH_34_(f, name, x, ...) f x TBUS_EACH_33_(f, name, __VA_ARGS__)

#define TBUS_DESCRIBE_(name, type, value) {"" name, type},
#define TBUS_VALUE_(name, type, value) value,

/* A constant with a bit for each field that is text or bytes, the first field's lowest. */
#define TBUS_TEXTS_(...) \
    (TBUS_EACH_(TBUS_TEXT_BIT_, __VA_ARGS__) UINT64_C(0) TBUS_EACH_(TBUS_BRACKET_, __VA_ARGS__))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): TBUS_BRACKET_ closes it */
#define TBUS_TEXT_BIT_(name, type, value) ((0xc0U >> (type)) & 1U) + 2 * (
#define TBUS_BRACKET_(name, type, value) )

#ifdef TBUS_DISABLE

/* The arguments are still checked and count as used, but they never run. */
#define TBUS_EVENT_(kind, operands, ...)                                                           \
    do {                                                                                           \
        if (0) {                                                                                   \
            const struct tbus_value tbus_values_[] = {TBUS_EACH_(TBUS_VALUE_, __VA_ARGS__){0, 0}}; \
            (void)tbus_values_;                                                                    \
        }                                                                                          \
    } while (0)
#define TBUS_SCOPE_(unique, ...) TBUS_EVENT_(TBUS_KIND_BEGIN, 0, __VA_ARGS__)

#else

/* A gate holds 0 for "ask libbus", 1 for "disabled", and anything else for "enabled". */
TBUS_INLINE_ int tbus_is_on_(struct tbus_site *site)
{
    /* Acquire: the partner is the release with which libbus points a site at its gate. */
    const uint32_t *gate = __atomic_load_n(&site->gate, __ATOMIC_ACQUIRE);
    uint32_t state = __atomic_load_n(gate, __ATOMIC_RELAXED);
    if (__builtin_expect(state == 1, 1))
        return 0;
    return __builtin_expect(state != 0, 1) || tbus_enabled(site);
}

struct tbus_scope_ {
    struct tbus_site *site; /* null if the begin was disabled */
    uint64_t token;
};

TBUS_INLINE_ void tbus_leave_(const struct tbus_scope_ *scope)
{
    if (__builtin_expect(scope->site != TBUS_NULL_, 0))
        tbus_scope_end(scope->site, scope->token);
}

#define TBUS_FIELDS_(...)                       \
    {                                           \
        TBUS_EACH_(TBUS_DESCRIBE_, __VA_ARGS__) \
        {                                       \
            TBUS_NULL_, TBUS_TYPE_U64           \
        }                                       \
    }
#define TBUS_SITE_MEMBERS_(gate, fields, kind, ...)                         \
    {                                                                       \
        gate, TBUS_NAME_(__VA_ARGS__, 0), __FILE__, fields, __LINE__, kind, \
            TBUS_COUNT_(__VA_ARGS__)                                        \
    }

#ifdef __cplusplus
/*
 * g++ makes a static variable of an inline function a unique symbol, and glibc never unloads a
 * library that has one. So a site is a hidden static member, which a local class describes.
 */
extern "C++" {
template <size_t N> struct tbus_field_list_ {
    tbus_field at[N + 1];
};

template <typename Place> struct __attribute__((__visibility__("hidden"))) tbus_statics_ {
    static const uint32_t gate;
    static const decltype(Place::tbus_fields_()) fields;
    static tbus_site site;
};
template <typename Place> const uint32_t tbus_statics_<Place>::gate = 0;
template <typename Place>
const decltype(Place::tbus_fields_()) tbus_statics_<Place>::fields = Place::tbus_fields_();
template <typename Place>
tbus_site tbus_statics_<Place>::site = Place::tbus_made_(&gate, fields.at);
}

#define TBUS_DEFINE_SITE_(kind, ...)                                                        \
    struct tbus_place_ {                                                                    \
        static constexpr tbus_field_list_<TBUS_COUNT_(__VA_ARGS__)> tbus_fields_() noexcept \
        {                                                                                   \
            return {TBUS_FIELDS_(__VA_ARGS__)};                                             \
        }                                                                                   \
        static constexpr tbus_site tbus_made_(const uint32_t *tbus_gate_,                   \
                                              const tbus_field *tbus_at_) noexcept          \
        {                                                                                   \
            return TBUS_SITE_MEMBERS_(tbus_gate_, tbus_at_, kind, __VA_ARGS__);             \
        }                                                                                   \
    };                                                                                      \
    tbus_site &tbus_site_ = tbus_statics_<tbus_place_>::site
#else
#define TBUS_DEFINE_SITE_(kind, ...)                                           \
    static const uint32_t tbus_unresolved_ = 0;                                \
    static const struct tbus_field tbus_fields_[] = TBUS_FIELDS_(__VA_ARGS__); \
    static struct tbus_site tbus_site_ =                                       \
        TBUS_SITE_MEMBERS_(&tbus_unresolved_, tbus_fields_, kind, __VA_ARGS__)
#endif

#define TBUS_SITE_(kind, operands, ...)                                                        \
    TBUS_ASSERT_(TBUS_COUNT_(__VA_ARGS__) <= TBUS_MAX_FIELDS + (operands), "too many fields"); \
    TBUS_DEFINE_SITE_(kind, __VA_ARGS__)

#ifdef __cplusplus
extern "C++" {
template <size_t N> TBUS_INLINE_ const tbus_value *tbus_array_(const tbus_value (&values)[N])
{
    return values;
}
}
#define TBUS_ARRAY_(...) tbus_array_({__VA_ARGS__})
#else
#define TBUS_ARRAY_(...) ((const struct tbus_value[]){__VA_ARGS__})
#endif

/*
 * One expression, so that a temporary, as in name().c_str(), lives until its text is copied. The
 * condition is a constant: up to two numbers travel in registers.
 */
#define TBUS_CALL_(...)                                                                           \
    (tbus_values_ = TBUS_ARRAY_(TBUS_EACH_(TBUS_VALUE_, __VA_ARGS__) TBUS_PADDING_(__VA_ARGS__)), \
     TBUS_TEXTS_(__VA_ARGS__) == 0 && TBUS_COUNT_(__VA_ARGS__) <= 2                               \
         ? tbus_emit_pair(&tbus_site_, tbus_values_[0].bits, tbus_values_[1].bits)                \
         : tbus_emit_fields_(&tbus_site_, tbus_values_, TBUS_TEXTS_(__VA_ARGS__)))

/* Makes the values at least two. */
#define TBUS_PADDING_(...) TBUS_JOIN_(TBUS_PADDING_, TBUS_HAS_FIELDS_(__VA_ARGS__), _)
#define TBUS_PADDING_0_ \
    {0, 0},             \
    {                   \
        0, 0            \
    }
#define TBUS_PADDING_1_

#define TBUS_EVENT_(kind, operands, ...)           \
    do {                                           \
        TBUS_SITE_(kind, operands, __VA_ARGS__);   \
        if (tbus_is_on_(&tbus_site_)) {            \
            const struct tbus_value *tbus_values_; \
            (void)TBUS_CALL_(__VA_ARGS__);         \
        }                                          \
    } while (0)

/*
 * gcc lets C jump past a variable with a cleanup, and then runs that on garbage. It refuses a jump
 * past a variably modified type, which costs nothing.
 */
#if defined(__cplusplus) || defined(__clang__)
#define TBUS_BAR_JUMPS_(unique)
#else
/* clang-format off */
#define TBUS_BAR_JUMPS_(unique) \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wvla\"") \
    typedef char unique##needs_a_block[1 + !(unique).site] __attribute__((__unused__)); \
    _Pragma("GCC diagnostic pop")
/* clang-format on */
#endif

#define TBUS_SCOPE_(unique, ...)                                                           \
    struct tbus_scope_ unique __attribute__((__cleanup__(tbus_leave_))) = {TBUS_NULL_, 0}; \
    TBUS_BAR_JUMPS_(unique)                                                                \
    do {                                                                                   \
        TBUS_SITE_(TBUS_KIND_BEGIN, 0, __VA_ARGS__);                                       \
        if (tbus_is_on_(&tbus_site_)) {                                                    \
            const struct tbus_value *tbus_values_;                                         \
            (unique).token = TBUS_CALL_(__VA_ARGS__);                                      \
            (unique).site = &tbus_site_;                                                   \
        }                                                                                  \
    } while (0)

#endif

/* Operands become leading fields. ISO C wants a separate form for when no other field follows. */
#define TBUS_HAS_FIELDS_(...)                                                                    \
    TBUS_PICK_(__VA_ARGS__, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, \
               1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0)
#define TBUS_WITH_(kind, wrap, ...) \
    TBUS_JOIN_(TBUS_WITH_, TBUS_HAS_FIELDS_(__VA_ARGS__), _)(kind, wrap, __VA_ARGS__)
#define TBUS_WITH_0_(kind, wrap, name, x) TBUS_EVENT_(kind, 1, name, wrap(x))
#define TBUS_WITH_1_(kind, wrap, name, x, ...) TBUS_EVENT_(kind, 1, name, wrap(x), __VA_ARGS__)
#define TBUS_ID_(id) TBUS_U64("id", id)

#define TBUS_COUNTER_(...)                                       \
    do {                                                         \
        TBUS_NAME_LEVEL_TYPE_(__VA_ARGS__, 0)                    \
        TBUS_WITH_(TBUS_KIND_COUNTER, TBUS_LEVEL_, __VA_ARGS__); \
    } while (0)
#define TBUS_LEVEL_(value)             \
    ("value", TBUS_LEVEL_TYPE_(value), \
     TBUS_LEVEL_TYPE_(value) == TBUS_TYPE_F64 ? TBUS_FLOAT_(value) : TBUS_INTEGER_(value))

#define TBUS_STACK_(...) TBUS_JOIN_(TBUS_STACK_, TBUS_HAS_FIELDS_(0, __VA_ARGS__), _)(__VA_ARGS__)
#define TBUS_FRAMES_ ("stack", TBUS_TYPE_BYTES, tbus_value_(0, 0))
#define TBUS_STACK_0_(name) TBUS_EVENT_(TBUS_KIND_STACK, 1, name, TBUS_FRAMES_)
#define TBUS_STACK_1_(name, ...) TBUS_EVENT_(TBUS_KIND_STACK, 1, name, TBUS_FRAMES_, __VA_ARGS__)

#define TBUS_SPAN_(name, start, ...)                               \
    TBUS_JOIN_(TBUS_SPAN_, TBUS_HAS_FIELDS_(name, __VA_ARGS__), _) \
    (name, TBUS_U64("start", start), __VA_ARGS__)
#define TBUS_SPAN_0_(name, start, end) \
    TBUS_EVENT_(TBUS_KIND_SPAN, 2, name, start, TBUS_U64("end", end))
#define TBUS_SPAN_1_(name, start, end, ...) \
    TBUS_EVENT_(TBUS_KIND_SPAN, 2, name, start, TBUS_U64("end", end), __VA_ARGS__)

#endif
