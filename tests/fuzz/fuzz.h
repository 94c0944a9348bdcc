/* What the fuzz targets share. CONTRIBUTING.md says how to run them. */
#pragma once

#include "common/buf.h"

/* Each target defines this. */
void fuzz(struct span input);

/* An oracle: the fuzzer saves the input if it does not hold. */
#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define CHECK_SAME(a, b) fuzz_check_same(__FILE__, __LINE__, (a), (b))
_Noreturn void fuzz_fail(const char *file, int line, const char *what);
void fuzz_check_same(const char *file, int line, struct span a, struct span b);

/* Takes one byte of settings. At the input's end it gives 0. */
unsigned take_byte(struct span *input);
/* Takes what comes before `divider`, or all, and drops the divider. */
struct span take_section(struct span *input, struct span divider);

/*
 * A copy in a block of exactly its size. A buffer has slack, and a section has neighbours, so only
 * such a copy lets AddressSanitizer see a read that goes one byte too far.
 */
struct span exact_copy(struct span bytes);
void exact_free(struct span *copy);
#define AUTO_EXACT AUTO(exact_free)

bool lies_within(struct span part, struct span whole);
bool has_text(struct span text, struct span wanted);

/* Cuts bytes into pieces. The same byte of settings gives the same cuts; a zeroed one makes none.
 */
struct cutter {
    size_t longest;
    uint32_t state;
};

struct cutter cutter_of(unsigned setting);
struct span cutter_take(struct cutter *cutter, struct span *rest);

/* Writes a file under a temporary directory of this process, and gives that directory. */
const char *scratch_write(const char *name, struct span bytes);

/* Declares what takes a function's place. fuzz.mk lists such functions for the linker. */
#define STAND_IN(name) __typeof__(name) __wrap_##name
