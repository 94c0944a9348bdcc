/*
 * The vector loops of alphabet.c, which includes this once for each kind of processor. It defines
 * LANES, the bytes in a vector; NAMED, which gives each name a suffix; TARGET, the functions'
 * attributes; and BITS, which turns the result of a comparison into a bit for each lane.
 */
#define vector NAMED(vector)
#define truths NAMED(truths)
#define load NAMED(load)
/* Vectors compare signed bytes in one step, so `first` is moved to the least of those. */
#define WITHIN(c, first, last) \
    ((truths)((c) + (uint8_t)(128 - (first))) < (int8_t)((last) - (first)-127))

typedef uint8_t vector __attribute__((vector_size(LANES)));
typedef int8_t truths __attribute__((vector_size(LANES)));

TARGET static inline vector load(const char *bytes)
{
    vector c;
    memcpy(&c, bytes, sizeof c);
    return c;
}

/* A bit for each byte of a block that is not in the alphabet. */
TARGET static inline uint64_t NAMED(outsiders)(enum alphabet alphabet, const char *block)
{
    uint64_t bits = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < BLOCK; i += LANES) {
        vector c = load(block + i);
        /* From '-' to ';' are also '.', '/', the digits and ':'. */
        truths in = alphabet == ALPHABET_TEXT
                        ? ~(WITHIN(c, 0, 0x1f) | (c == 0x7f))
                        : WITHIN(c | 0x20, 'a', 'z') | WITHIN(c, '-', ';') | (c == '+') |
                              (c == '=') | (c == '_') | (c == '~') | WITHIN(c, '%', '&') |
                              (c == '#') | (c == '\\');
        bits |= (uint64_t)BITS(~in) << i;
    }
    return bits;
}

/* A bit for each byte of a block where an escape for a character of the alphabet may start. */
TARGET static inline uint64_t NAMED(escapes)(enum alphabet alphabet, const char *block)
{
    uint64_t bits = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < BLOCK; i += LANES) {
        vector c = load(block + i);
        vector next = load(block + i + 1);
        truths percent;
        truths json = (next == '/') | (next == '\\');
        if (alphabet == ALPHABET_TEXT) {
            percent = WITHIN(next, '2', 'f');
            json |= (next == 'u') | (next == '"');
        } else {
            percent = WITHIN(next, '2', '7');
            json |= (next == 'u') & (load(block + i + 2) == '0');
        }
        bits |= (uint64_t)BITS(((c == '%') & percent) | ((c == '\\') & json)) << i;
    }
    return bits;
}

TARGET static size_t NAMED(trailing_run)(enum alphabet alphabet, struct span text)
{
    size_t run = 0;
    uint64_t bits = 0;
    while (run + BLOCK <= text.len &&
           !(bits = NAMED(outsiders)(alphabet, text.ptr + text.len - run - BLOCK)))
        run += BLOCK;
    if (!bits) {
        char block[BLOCK] = {0};
        memcpy(block + BLOCK - (text.len - run), text.ptr, text.len - run);
        bits = NAMED(outsiders)(alphabet, block);
        explicit_bzero(block, sizeof block);
    }
    return run + (size_t)__builtin_clzll(bits);
}

/* Moves `*at` by whole blocks to one with escapes, and gives their bits; 0 if there is none. */
TARGET static uint64_t NAMED(next_escapes)(enum alphabet alphabet, struct span text, size_t *at)
{
    size_t i = *at;
    uint64_t bits = 0;
    while (i + BLOCK + LOOKAHEAD <= text.len && !(bits = NAMED(escapes)(alphabet, text.ptr + i)))
        i += BLOCK;
    *at = i;
    return bits;
}

/* Gives a bit for each byte of a block that may start an escape, and one for each line break. */
TARGET static inline uint64_t NAMED(marks)(const char *block, uint64_t *breaks)
{
    uint64_t bits = 0;
    *breaks = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < BLOCK; i += LANES) {
        vector c = load(block + i);
        bits |= (uint64_t)BITS(WITHIN(c, '%', '&') | (c == '\\')) << i;
        *breaks |= (uint64_t)BITS((c == '\n') | (c == '\r')) << i;
    }
    return bits;
}

TARGET static void NAMED(find_runs)(enum alphabet alphabet, struct span blocks, struct runs *runs)
{
    struct runs now = *runs; /* which can stay in registers */
    for (size_t at = 0; at < blocks.len; at += BLOCK) {
        uint64_t breaks;
        uint64_t marks = NAMED(marks)(blocks.ptr + at, &breaks);
        follow_runs(&now, NAMED(outsiders)(alphabet, blocks.ptr + at) & ~breaks, marks | breaks);
    }
    *runs = now;
}

#undef vector
#undef truths
#undef load
#undef WITHIN
#undef LANES
#undef NAMED
#undef TARGET
#undef BITS
