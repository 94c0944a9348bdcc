/* Finds a service's preset: in the policy's service directories in turn, else among those shipped.
 */
#pragma once

#include "policy/file/reader.h"

struct preset {
    char *path; /* names it in mistakes */
    char *directory;
    struct document document;
};

/* Fills `policy->service_directories`. `directory` is the policy file's, or NULL if there is none.
 */
void preset_find_directories(struct policy *policy, const char *directory);

bool preset_exists(const struct reader *reader, struct span name);

/*
 * Fails if there is none or it cannot be read. If it is not YAML, the mistake goes to the reader
 * and `document.root` is NULL. Close a zeroed preset either way.
 */
MUST_USE bool preset_open(struct preset *preset, struct reader *reader, struct span name,
                          struct error *err);
void preset_close(struct preset *preset);
#define AUTO_PRESET AUTO(preset_close)

/* The map that the preset has for the credential of this name, or NULL. */
const struct node *preset_credential(const struct preset *preset, const char *name);
