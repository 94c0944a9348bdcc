/*
 * The audit log's format (docs/internals.md), shared by the broker, which writes it, and the
 * commands that read it. A line is
 *
 *     {"time":"...","event":"..." FIELDS ,"hash":"HEX"}
 *
 * where the hash is SHA-256 of the previous line's hash and of the body: all before `,"hash"`.
 * Checkpoints, seals and prune markers end their body with a signature of the text before it.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define CHAIN_VERSION 1
#define CHAIN_LINE_MAX (4 * MIB)
/* Of the file of a seal or of a prune marker. */
#define CHAIN_SEAL_FILE_MAX (4 * KIB)

/* In the state directory, beside the log's own directory. */
#define CHAIN_PRIVATE_KEY "audit.key"
#define CHAIN_PUBLIC_KEY "audit.pub"
#define CHAIN_SEALS "seals"

#define CHAIN_FILE_SUFFIX ".jsonl"
#define CHAIN_SEAL_SUFFIX ".seal"
#define CHAIN_MARKER_SUFFIX ".pruned"

struct chain_hash {
    char bytes[32];
};

/* Either half of an Ed25519 key. */
struct chain_key {
    unsigned char bytes[32];
};

enum chain_half {
    CHAIN_PRIVATE,
    CHAIN_PUBLIC,
};

/* Views of one line. */
struct chain_line {
    struct span time, event, body, hash;
};

/*
 * The last checkpoint of a chain that is known to be on disk. It is kept outside the log, so it
 * shows when lines were cut from the end. Before the first checkpoint, it is all zero.
 */
struct chain_seal {
    uint64_t file, line;
    struct chain_hash hash;
};

/* A chain is named TIME-INSTANCE, so that names sort by start. Paths and names are for mem_free. */
ALLOCATES char *chain_name(int64_t started, const char *instance);
MUST_USE bool chain_parse_name(struct span name, int64_t *started, struct span *instance);
ALLOCATES char *chain_file_path(const char *directory, const char *name, uint64_t file);
ALLOCATES char *chain_seal_path(const char *directory, const char *name);
ALLOCATES char *chain_marker_path(const char *directory, const char *name);

/* Adds the field by which each file's first record names the policy file, which may be NULL. */
void chain_add_policy(struct buf *out, const char *path);

/* Adding a line to `out`: begin, fields (each with a comma first), perhaps a signature, end. */
void chain_begin_line(struct buf *out, const char *event);
/* For a checkpoint that is alone in `out` and will follow the line whose hash is `previous`. */
void chain_sign_line(struct buf *out, const struct chain_hash *previous,
                     const struct chain_key *private_key);
void chain_end_line(struct buf *out);
/* Fills in the hash of each line in `lines`, and moves `head` on to the last. Counts the lines. */
uint64_t chain_link_lines(struct buf *lines, struct chain_hash *head);

/* `text` has no newline. This looks at the line's frame only, not at the JSON within. */
MUST_USE bool chain_parse_line(struct span text, struct chain_line *line);
MUST_USE bool chain_parse_hash(struct span text, struct chain_hash *hash);
/* Whether `line` follows the line whose hash is `head`. Moves `head` on. */
MUST_USE bool chain_follow(const struct chain_line *line, struct chain_hash *head);
MUST_USE bool chain_is_signed(const struct chain_line *line, const struct chain_hash *previous,
                              const struct chain_key *public_key);

/* Adds a seal to an empty `out`. All of a chain's seals have one length, within one sector. */
void chain_format_seal(struct buf *out, const char *name, const struct chain_seal *seal,
                       const struct chain_key *private_key);
MUST_USE bool chain_parse_seal(struct span text, const char *name,
                               const struct chain_key *public_key, struct chain_seal *seal);
/*
 * Takes the seal from the contents of a seal's file. The rest, if any, is a prune marker that was
 * written on a full disk, with no space for a file of its own.
 */
struct span chain_take_seal(struct span *contents);
/* Whether the chain whose seal is open at `fd` is still being written. */
bool chain_seal_is_held(int fd);

/* Adds a prune marker to an empty `out`: it says that retention removes the files up to `last`. */
void chain_format_marker(struct buf *out, const char *name, uint64_t last,
                         const struct chain_key *private_key);
MUST_USE bool chain_parse_marker(struct span text, const char *name,
                                 const struct chain_key *public_key, uint64_t *last);

/* Keys are stored as PEM, as `openssl pkey` writes them. */
void chain_format_key(struct buf *out, enum chain_half half, const struct chain_key *key);
MUST_USE bool chain_read_key(const char *path, enum chain_half half, struct chain_key *key,
                             struct error *err);
struct chain_key chain_public_key(const struct chain_key *private_key);
