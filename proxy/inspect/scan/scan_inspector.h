/* Content scanning of each direction. It changes no body. */
#pragma once

#include "proxy/inspect/inspector.h"

check_fn filter_scan_request, filter_scan_response;
bool filter_scan_reads_response(const struct head *request, struct span terms);
