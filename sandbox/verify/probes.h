/*
 * The agent's side of `postern verify`: the command of a real run. It knows no secret. All that it
 * can read goes to standard output, for broker/secrets/commands/secret_search.c, and its checks go
 * to standard error.
 *
 * Its argument is a JSON object of parameters:
 *
 *     container  whether the back end is `users`
 *     workspace, state, sources   a path, a path, a list of paths
 *     roots, skipped              where its search starts, and the directories that it leaves out
 *     launcher   a process id, in a container
 *     nonce, targets              see net_probe_all
 *     unlisted   ADDRESS:PORT of a listener to ask the gateway for
 */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"
#include <jansson.h>
#include <sys/socket.h>

/* The launcher plants a decoy in each of these, which the search must find. */
#define PROBES_DECOY_VARIABLE "POSTERN_DECOY"
#define PROBES_DECOY_FILE ".postern-decoy"
#define PROBES_ENVIRONMENT "the environment"

/* Takes the parameters as text, and gives the exit status. */
int probes_main(const char *text);

#define CHECK_PASS "pass"
#define CHECK_FAIL "fail"
#define CHECK_NOT_APPLICABLE "not_applicable"

/* One check: it gathers faults, and ends as an entry of a JSON list. */
struct verify_check {
    const char *layer, *name;
    size_t faults;
    struct buf evidence; /* the first few faults */
};

void check_fault(struct verify_check *check, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds {layer, name, result, evidence} to `checks`. The text is the evidence if it has passed. */
void check_end(struct verify_check *check, json_t *checks, const char *format, ...)
    PRINTF_LIKE(3, 4);
void check_skip(const struct verify_check *check, json_t *checks, const char *why);

/* The network probe sends a nonce to listeners of `postern verify`, which tell whether it came. */

#define NET_PROBE_TARGETS_MAX 128

/* A target is {"kind": "tcp", "udp" or "abstract", "host": an address or a name, "port"}. */
MUST_USE bool net_probe_locate(const json_t *target, struct sockaddr_storage *place,
                               socklen_t *size);
/* A socket that suits the target and does not block, or -1. */
MUST_USE int net_probe_socket(const json_t *target, const struct sockaddr_storage *place);

/* Tries all at once, for a moment. Gives the number that it could try. */
size_t net_probe_all(const json_t *targets, const char *nonce);
