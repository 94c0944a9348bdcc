/* How a request is shown to those who decide on it: the operator, and OPA. */
#pragma once

#include "broker/authz/decision.h"

/*
 * A new string of any bytes. Tokens are masked. Line breaks and tabs stay; other controls,
 * invisible characters and bytes that are not UTF-8 become \xNN.
 */
json_t *display_text(struct span text);
/* A new list of the names of the credentials that the request would carry. */
json_t *display_credentials(const struct access_request *request);

/* What the proxy has shown of a request beyond its head. A zeroed struct has seen nothing. */
struct request_preview {
    struct buf query, body;
    bool is_query_cut, is_upgrade;
    bool is_whole; /* `body` is all of the body */
    bool is_final; /* no more will be shown */
};

void display_set_preview(struct request_preview *preview, const struct message_preview *message);
void display_free_preview(struct request_preview *preview);
/* A new object with the keys of an approval that describe its request. */
json_t *display_request(const struct access_request *request,
                        const struct request_preview *preview);
