#include "proxy/scrub/alphabet.h"

#include <endian.h>

#define BLOCK 64
/* How far past a block the search for escapes reads. */
#define LOOKAHEAD 2

bool alphabet_is_portable;

typedef uint64_t word_pair __attribute__((vector_size(16)));

/* Byte n, which is all ones or none, keeps its bit n, and the product's top byte is their sum. */
static inline uint32_t pack(uint64_t bytes)
{
    return (le64toh(bytes) & UINT64_C(0x8040201008040201)) * UINT64_C(0x0101010101010101) >> 56;
}

static inline uint32_t pack_pair(word_pair pair)
{
    return pair[0] | pair[1] ? pack(pair[0]) | pack(pair[1]) << 8 : 0;
}

/* The state of alphabet_find_runs between blocks. */
struct runs {
    size_t least;
    alphabet_visit_run *visit;
    void *context;
    size_t at;    /* of the next block */
    size_t start; /* of the run that is open */
    bool is_marked;
};

static inline void end_run(struct runs *runs, size_t end)
{
    if (end - runs->start >= runs->least && runs->is_marked)
        runs->visit(runs->context, runs->start, end);
    runs->start = end + 1;
    runs->is_marked = false;
}

/* Whether a block may hold a run of `least` between two of its `ends`. */
static inline bool may_hold_run(uint64_t ends, size_t least)
{
    uint64_t bits = ~ends;
#pragma GCC unroll 5
    for (size_t length = 1; length < BLOCK / 2; length *= 2)
        bits &= bits >> (2 * length <= least ? length : 0);
    return bits != 0;
}

/* Each has a bit for a byte of the next block: it is in no run; it makes its run worth a visit. */
static inline void follow_runs(struct runs *runs, uint64_t ends, uint64_t marks)
{
    bool skips_inner = !may_hold_run(ends, runs->least);
    while (ends) {
        uint64_t before = ends ^ (ends - 1);
        runs->is_marked |= (marks & before) != 0;
        end_run(runs, runs->at + (size_t)__builtin_ctzll(ends));
        if (skips_inner) {
            before = UINT64_MAX >> __builtin_clzll(ends);
            runs->start = runs->at + BLOCK - (size_t)__builtin_clzll(ends);
        }
        marks &= ~before;
        ends &= ~before;
    }
    runs->is_marked |= marks != 0;
    runs->at += BLOCK;
}

#define LANES 16
#define NAMED(name) name##_portable
#define TARGET
#define BITS(lanes) pack_pair((word_pair)(lanes))
#include "proxy/scrub/lanes.h"

#ifdef __x86_64__
#include <immintrin.h>
#define LANES 32
#define NAMED(name) name##_avx2
#define TARGET __attribute__((target("avx2")))
#define BITS(lanes) (uint32_t) _mm256_movemask_epi8((__m256i)(lanes))
#include "proxy/scrub/lanes.h"
#define BEST(name) \
    (!alphabet_is_portable && __builtin_cpu_supports("avx2") ? name##_avx2 : name##_portable)
#else
#define BEST(name) name##_portable
#endif

size_t alphabet_trailing_run(enum alphabet alphabet, struct span text)
{
    return text.len ? BEST(trailing_run)(alphabet, text) : 0;
}

void alphabet_find_escapes(enum alphabet alphabet, struct span text,
                           void (*visit)(void *context, size_t at), void *context)
{
    size_t at = span_find(span_head(text, span_find(text, '%')), '\\');
    if (at == text.len)
        return;
    for (uint64_t bits; (bits = BEST(next_escapes)(alphabet, text, &at)); at += BLOCK) {
        for (; bits; bits &= bits - 1)
            visit(context, at + (size_t)__builtin_ctzll(bits));
    }
    for (const char *escape = "%\\"; *escape; escape++) {
        for (size_t i = at; (i += span_find(span_skip(text, i), *escape)) < text.len; i++)
            visit(context, i);
    }
}

void alphabet_find_runs(enum alphabet alphabet, struct span text, size_t least,
                        alphabet_visit_run *visit, void *context)
{
    if (!span_contains(text, '\n') && !span_contains(text, '\\') && !span_contains(text, '%') &&
        !span_contains(text, '&'))
        return;
    struct runs runs = {least, visit, context};
    BEST(find_runs)(alphabet, span_take(&text, text.len - text.len % BLOCK), &runs);

    /* The zeros after the text end its last run. */
    char block[BLOCK] = {0};
    if (text.len)
        memcpy(block, text.ptr, text.len);
    BEST(find_runs)(alphabet, span_make(block, BLOCK), &runs);
    explicit_bzero(block, sizeof block);
}
