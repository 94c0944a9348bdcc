/* The patterns found in one direction of an exchange, as items to report to the broker. */
#pragma once

#include "proxy/codec/request.h"
#include "proxy/inspect/scan/scanner.h"

/* Later findings are dropped. Where findings block, the first one ends the exchange anyway. */
#define FINDINGS_MAX 32

struct findings {
    enum scan_direction direction;
    struct scanner *scanner;
    struct inspect_item items[FINDINGS_MAX];
    size_t count;
};

/* `settings` come from the lease, in the format of policy/scan_settings.h. */
void findings_init(struct findings *self, enum scan_direction direction, struct span settings);
void findings_free(struct findings *self);

/* `name` must outlive the findings. */
void findings_add(struct findings *self, enum scan_place place, const char *name);
/* Adds the patterns that the scanner has found since the last call. */
void findings_collect(struct findings *self, enum scan_place place);

/* Scans the URL and the headers. */
void findings_scan_request(struct findings *self, const struct request *request,
                           struct span settings);
/* Scans a response's head, or trailers. */
void findings_scan_fields(struct findings *self, const struct head *head);
