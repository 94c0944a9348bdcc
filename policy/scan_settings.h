/* An agent's `scan`, and the built-in patterns. The proxy does the scanning. */
#pragma once

#include "common/error.h"
#include "common/span.h"

#define SCAN_OWN_MAX 200
#define SCAN_BUILT_IN_MAX 32
/* Stands in a pattern's place for a body that cannot be decoded unambiguously. */
#define SCAN_UNREADABLE "unreadable"

enum scan_mode {
    SCAN_OFF,
    SCAN_LOG,
    SCAN_BLOCK,
    SCAN_MODE_COUNT,
};

extern const char *const scan_mode_names[SCAN_MODE_COUNT];

enum scan_direction {
    SCAN_REQUESTS,
    SCAN_RESPONSES,
    SCAN_DIRECTION_COUNT,
};

enum scan_place {
    SCAN_URL,
    SCAN_HEADER,
    SCAN_BODY,
    SCAN_PLACE_COUNT,
};

/* The kind of a finding that the proxy reports. The finding's name is its pattern's. */
#define SCAN_KIND(direction, place) ((uint8_t)((direction)*SCAN_PLACE_COUNT + (place)))

/*
 * The scanner's configuration in a lease is a byte for the mode of each direction, and then
 * entries: one of these bytes, a name, a NUL, a value and a NUL.
 */
enum scan_term {
    SCAN_TERM_PATTERN,
    /* Under foreign_ok: places where a key of the agent's own may stand. */
    SCAN_TERM_DEFAULT_PLACES,
    SCAN_TERM_HEADER,
    SCAN_TERM_QUERY,
};

struct own_pattern {
    char *name, *regex;
};

struct scan_settings {
    enum scan_mode modes[SCAN_DIRECTION_COUNT];
    struct own_pattern *patterns;
    size_t pattern_count;
};

struct built_in_pattern {
    const char *name;
    enum scan_direction direction;
    bool starts_word; /* no letter or digit comes before it */
    /*
     * Every match starts with one of these three-byte triggers, which spaces separate. Letters
     * stand for both cases, 0 for any digit, and \x80 for \x80 to \x8f.
     */
    const char *triggers;
    const char *regex;
    bool (*confirm)(struct span match); /* or NULL */
};

/* Ends with {0}. */
extern const struct built_in_pattern scan_built_in[];

/* Whether it is a built-in pattern's name, or SCAN_UNREADABLE. */
bool scan_is_built_in(struct span name);
void scan_settings_free(struct scan_settings *settings);
