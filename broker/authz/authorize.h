/*
 * The life of a request in the broker: admit it, judge it, take it through the gates, record it,
 * lease it, and record its response. Nothing that the proxy says is taken on trust (P5).
 */
#pragma once

#include "broker/authz/notify.h"
#include "broker/authz/request_log.h"

/* It becomes the observer of `sessions`. See notifier_new for `is_run`. */
ALLOCATES struct authz *authz_new(struct runtime *runtime, struct sessions *sessions, bool is_run);
/* No request may be open. Takes NULL. */
void authz_free(struct authz *authz);

struct approvals *authz_approvals(const struct authz *authz);
struct notifier *authz_notifier(const struct authz *authz);
struct request_log *authz_log(struct authz *authz);
size_t authz_count_open(const struct authz *authz);
bool authz_is_open(const struct authz *authz, uint64_t id);

/* Binds a request to its caller's session, and spends one request of that session's quota. */
MUST_USE bool authz_identify(struct authz *authz, const struct caller *caller,
                             struct access_request *request, struct decision *decision);
/* Records or counts the refusal of an identified request, and sends it as the answer to `id`. */
void authz_refuse(struct authz *authz, uint64_t id, const struct access_request *request,
                  struct decision *decision);

/* Reads an AUTHORIZE into `request`, which points into it. False means that it has been refused. */
MUST_USE bool authz_admit(struct authz *authz, const struct message_authorize *asked,
                          struct access_request *request);
/* Refuses an admitted request, or opens it. */
void authz_decide(struct authz *authz, uint64_t id, struct access_request *request);
/* P6: writes the audit log, and then sends the leases that are due. Nothing else sends one. */
void authz_send_leases(struct authz *authz);

/* Handles a PREVIEW, INSPECT, REJECTED, RESEND or REPORT. */
void authz_follow_exchange(struct authz *authz, const struct message *message);

/* Stops every open request with `unavailable`. */
void authz_abort_all(struct authz *authz, const char *message);
/* Closes every open request, when the proxy is gone. */
void authz_close_all(struct authz *authz);
