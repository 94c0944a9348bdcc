/* The audit records of requests and responses, and their counts. */
#pragma once

#include "broker/authz/counters.h"
#include "broker/authz/decision.h"

struct request_log {
    struct audit *audit;
    struct counters counters;
    char id_prefix[9];
    uint64_t id_count;
};

void request_log_init(struct request_log *log, struct audit *audit);
/* Makes the id that a request has in records and refusals. */
void request_log_new_id(struct request_log *log, char id[REQUEST_ID_SIZE]);

void request_log_decision(struct request_log *log, const char *id,
                          const struct access_request *request, const struct decision *decision);
void request_log_response(struct request_log *log, const char *id,
                          const struct message_report *report, int64_t ms);
/* For a refusal that gets no records of its own. */
void request_log_count_only(struct request_log *log, const struct message_report *report);

/* Adds the method, scheme, host, port and path to the record that has been begun. */
void request_log_add_target(struct audit *audit, const struct access_request *request);
