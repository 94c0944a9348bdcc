/*
 * The MCP inspector's half for responses. It takes the tools that may not be called out of a
 * server's lists. In the HTTP+SSE transport it also registers the URL that a stream announces, and
 * sends Postern's refusals down that stream.
 */
#pragma once

#include "proxy/inspect/inspector.h"

struct filter *mcp_tools_filter(struct filter *below, struct inspection *inspection,
                                struct span settings);
enum response_access mcp_tools_access(const struct head *request, struct span settings);
