/* The audit records of requests, and what all records of a session share. */
#pragma once

#include "audit/writer.h"
#include "broker/authz/decision.h"
#include "common/rate_limiter.h"

/* Begins a record with `session` and `agent`. Takes NULL for a caller who is not known. */
void records_begin(struct audit *audit, const char *event, const struct session *session);

/* `description` is the session as the API shows it. */
void records_new_session(const struct session *session, const json_t *description);

/* `host` is the canonical name, or what was sent if that is no name. */
void records_add_target(struct audit *audit, const struct request *request, struct span host);

/* These two also count for the metrics. */
void records_request(struct audit *audit, const char *id, const struct request *request,
                     struct span host, const struct decision *decision);
void records_response(struct audit *audit, const char *id, const struct message_report *report,
                      int64_t ms);

/* Callers with no session are recorded only up to a rate, so that they cannot fill the disk. */
struct strangers {
    struct rate_limiter pace;
    uint64_t unrecorded;
};

/* Whether the refusal of such a caller gets records of its own. If not, it is counted. */
bool records_admit_stranger(struct strangers *strangers);
/* Records that count, if it is not 0. */
void records_count_strangers(struct audit *audit, struct strangers *strangers);
