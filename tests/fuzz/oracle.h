/*
 * A small policy, and a plain model of it that judges all that the real broker says and records.
 * It sees each message as it is queued, whether the real proxy or a script is at the other end.
 *
 *   P1  No message but a lease or a CONCEAL holds a secret, nor does a record or a line of the log.
 *       A secret is being scrubbed before it is leased.
 *   P2  A lease puts a secret only in its credential's places, on its host.
 *   P3  A lease needs a rule, and an approval if the rule asks. So does a tool call or a push.
 *   P4  A token serves only its own live session, within its scope, lifetime and uses.
 *   P5  The AWS secret key is in no message at all.
 *   P6  A lease, or a yes to a tool call, a push or a resend, comes after its record.
 */
#pragma once

#include <jansson.h>

#include "ipc/message.h"
#include "tests/fuzz/fuzz.h"

#define SESSION_COUNT 2
/* The one scope that the model understands. It takes any other to allow everything. */
#define ONLY_RULE "GET http://a.test/only"
/* All secrets start so. */
#define SECRET_START "Zq9-"
#define SECRET SECRET_START "made-up"

/* Number 0, or 1, which denies b.test, asks about more, and moves the place of SECRET. */
const char *oracle_policy(unsigned number);
/* In turn: one with no scanning, one that logs findings, and one that blocks them. */
const char *oracle_agent(unsigned number);
void oracle_export_secrets(void);

void oracle_begin_input(void);
void oracle_end_input(void);
void oracle_note_session(size_t index, uint64_t number, const json_t *answer);
void oracle_note_policy(unsigned number);
void oracle_note_records(struct span lines);
void oracle_note_new_proxy(void);

/*
 * What an input cannot know, by a letter; NULL for any other letter, or if there is none yet.
 *
 *   a, q, b, s   placeholders: for SECRET, for a query on a.test, for b.test, and for AWS
 *   n            the neighbour's placeholder for SECRET
 *   m, i         the token that was minted last, and its id
 *   p, P         "user:password" of the session, and of its neighbour
 */
const char *oracle_symbol(unsigned letter);
uint64_t oracle_session_number(size_t index);

void oracle_check_no_secret(struct span text);
/* P2, on the wire. `name` is empty for a text that is in no header or parameter. */
void oracle_check_place(struct span host, enum place_kind kind, struct span name, struct span text);
/* One bit for each secret that must be scrubbed from what this host says now. */
unsigned oracle_secrets_of(struct span host);
bool oracle_has_secret(struct span text, unsigned secrets);
/* Whether some lease of this input was for such a request. */
bool oracle_has_leased(struct span host, struct span method, struct span path);
/* For the real proxy: it has reported each lease, once, and asked nothing twice. */
void oracle_check_reports(void);
