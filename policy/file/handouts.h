/* `env`, `variables` and `files`: what credentials and agents hand to a session. */
#pragma once

#include "policy/file/reader.h"
#include "policy/file/registry.h"

/* Where handouts go, and what fills the marks in their text. The last two may be NULL. */
struct handing {
    struct exports *to;
    const struct credential *credential;
    const struct registry *registry;
};

/* One name of a credential's `env`. */
MUST_USE bool handing_placeholder(const struct handing *handing, struct span variable,
                                  struct error *err);
/* A map from names to texts. Mistakes go to the reader. */
void handing_map(const struct handing *handing, struct reader *reader, enum export_kind kind,
                 const struct node *map);
