/* Reads YAML, and so JSON, into a tree, with its anchors, aliases and merge keys resolved. */
#pragma once

#include "policy/file/node.h"

/* All three hold with the aliases expanded. */
#define DOCUMENT_DEPTH_MAX 32
#define DOCUMENT_NODES_MAX ((size_t)1000000)
#define DOCUMENT_TEXT_MAX (64 * MIB)

/* Takes a file's bytes as they were saved. Stops at the first mistake. Free `document` either way.
 */
MUST_USE bool document_from_yaml(struct document *document, struct span bytes,
                                 struct diagnostics *diagnostics);
