/* What a scanner has found in one direction of an exchange, ready to be put to the broker. */
#pragma once

#include "proxy/exchange/validate.h"
#include "proxy/inspect/scan/scanner.h"

/* Later ones are dropped. Where findings block, the first is the last. */
#define FINDINGS_MAX 32

struct findings {
    enum scan_direction direction;
    struct scanner *scanner;
    struct inspect_item items[FINDINGS_MAX];
    size_t count;
};

/* `terms` are a lease's: see policy/scan_settings.h. */
void findings_init(struct findings *self, enum scan_direction direction, struct span terms);
void findings_free(struct findings *self);

/* `name` must outlive the findings. */
void findings_add(struct findings *self, enum scan_place place, const char *name);
/* Adds whatever the scanner has found since the last call. */
void findings_collect(struct findings *self, enum scan_place place);

/* Scans the URL and headers as the agent sent them, though secrets have been put in since. */
void findings_scan_request(struct findings *self, const struct request *request, struct span terms);
/* Scans a response's head, or trailers. */
void findings_scan_fields(struct findings *self, const struct head *head);
