/* The filters of the MCP and git checks. */
#pragma once

#include "proxy/inspect/inspector.h"

check_fn filter_mcp_calls, filter_mcp_tools, filter_git_push;
bool filter_mcp_reads_response(const struct head *request, struct span terms);

/*
 * Goes under a check on a request's body. It undoes gzip and deflate for good, so that the upstream
 * gets the very bytes that were checked, and refuses other codings, upgrades and tunnels.
 */
struct filter *filter_readable(struct filter *below, struct inspection *inspection);
