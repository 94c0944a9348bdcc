/*
 * Writes the audit log of one instance (audit/chain.h). A record is audit_begin, any fields, then
 * audit_end, which queues it in memory. audit_flush, once per turn of the loop, writes the queue;
 * the caller releases no request until that has returned true (P6). All calls come from one thread.
 */
#pragma once

#include <jansson.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/file.h"
#include "common/rate_limiter.h"
#include "policy/audit_settings.h"

/* Milliseconds between calls of audit_tick. */
#define AUDIT_TICK 1000

struct audit;

/*
 * Starts a chain under `state`/audit/ with a `start` record, or returns NULL. Borrows `policy`, the
 * absolute path of the policy file, which is NULL for a run without one. A full disk is no
 * reason to return NULL: writes fail until there is room.
 */
MUST_USE struct audit *audit_open(const char *state, const char *instance, const char *policy,
                                  struct error *err);
/*
 * Until this is called, no file is removed. `stamp` is the policy file's, from before the settings
 * were read. Only an instance that `owns_stdout` copies to it.
 */
void audit_configure(struct audit *audit, const struct audit_settings *settings,
                     struct file_stamp stamp, bool owns_stdout);
/* Writes the queued records and the final checkpoint, syncs, and frees. Takes NULL. */
void audit_close(struct audit *audit);

/*
 * Events and keys are literals that need no escaping. The writer's own keys are `time`, `event` and
 * `hash`; its own events are `start`, `rotate`, `checkpoint`, `prune` and `lost`.
 */
void audit_begin(struct audit *audit, const char *event);
/* Takes any bytes, masks tokens in them and cuts them to 8 KiB. */
void audit_span(struct audit *audit, const char *key, struct span value);
/* The same; NULL gives null. */
void audit_text(struct audit *audit, const char *key, const char *value);
void audit_number(struct audit *audit, const char *key, uint64_t value);
void audit_bool(struct audit *audit, const char *key, bool value);
void audit_time(struct audit *audit, const char *key, int64_t wall);
/* `json` must be one JSON value in ASCII, on one line. */
void audit_json_text(struct audit *audit, const char *key, struct span json);
/* For rare records: it is slow. Borrows `value`, and masks tokens in it; NULL gives null. */
void audit_json(struct audit *audit, const char *key, const json_t *value);
/* Charges the size of the current record to `payer`, which may be NULL. */
void audit_charge(struct audit *audit, struct rate_limiter *payer);
void audit_end(struct audit *audit);

/*
 * P6: true if every record queued since the last call is in the log. If false, none of them is or
 * ever will be, and their requests must be refused. The writer tells the operator why, counts the
 * loss, and tries afresh at each call. With nothing queued it is free, and true.
 */
MUST_USE bool audit_flush(struct audit *audit);

/*
 * Writes whole `lines` (audit/chain.h) at once, all or none, and leaves the queue to audit_flush.
 * After a failure the caller does not make the change that they record, so a failure is not counted
 * as a loss.
 */
MUST_USE bool audit_write_now(struct audit *audit, struct buf *lines, struct error *err);
/*
 * The same for a process with no log open: it writes the lines as a new chain and waits for the
 * disk. That chain names no policy, so retention never removes it.
 */
MUST_USE bool audit_write_chain(const char *state, struct buf *lines, struct error *err);

/*
 * Seals new records with a checkpoint, runs retention, and notices a log that was deleted or
 * replaced. It leaves queued records to audit_flush, and never waits for the disk.
 */
void audit_tick(struct audit *audit);

/* Why the log cannot be written at present, or NULL if it can. */
const char *audit_failure(const struct audit *audit);
