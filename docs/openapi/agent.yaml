openapi: 3.1.0
info:
  title: Postern's API for agents
  version: "1"
  description: |
    An agent mints tokens and narrows its own session. It reaches this API through its proxy
    (`HTTP_PROXY`) or on the Unix socket `POSTERN_SOCKET`. The way in identifies the session, so a
    call needs no other proof.

    A body is a JSON object of at most 256 KiB, with no repeated key. Any other path is a 404
    `not_found`, and any other method a 405 `method_not_allowed`.
servers:
  - url: http://postern.internal
security: []

paths:
  /v1/tokens:
    post:
      operationId: mintToken
      summary: Mint a short-lived token for a credential
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TokenTerms"}
            example: {credential: billing, scope: [GET api.billing.example/v1/invoices], uses: 1}
      responses:
        "201":
          description: The token, which cannot be read again.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Token"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "407": {$ref: "#/components/responses/SessionRequired"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "429": {$ref: "#/components/responses/RateLimited"}
        "431": {$ref: "#/components/responses/HeadTooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/tokens/{id}:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    delete:
      operationId: revokeToken
      summary: Revoke a token of this session, and stop its open requests
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "407": {$ref: "#/components/responses/SessionRequired"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "429": {$ref: "#/components/responses/RateLimited"}
        "431": {$ref: "#/components/responses/HeadTooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/session:
    get:
      operationId: getSession
      summary: What this session may do
      responses:
        "200":
          description: The session.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "407": {$ref: "#/components/responses/SessionRequired"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "429": {$ref: "#/components/responses/RateLimited"}
        "431": {$ref: "#/components/responses/HeadTooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/session/narrow:
    post:
      operationId: narrowSession
      summary: Give up, for good, every request outside a scope
      requestBody: {$ref: "shared.yaml#/components/requestBodies/Narrowing"}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "407": {$ref: "#/components/responses/SessionRequired"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: The session has no room for another scope. `[]` is always taken.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "429": {$ref: "#/components/responses/RateLimited"}
        "431": {$ref: "#/components/responses/HeadTooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  schemas:
    TokenTerms:
      type: object
      additionalProperties: false
      required: [credential]
      properties:
        credential: {$ref: "shared.yaml#/components/schemas/Text"}
        scope: {$ref: "shared.yaml#/components/schemas/Scope"}
        ttl:
          $ref: "shared.yaml#/components/schemas/Seconds"
          description: By default 60, or the credential's `max_ttl` if that is less.
        uses:
          description: By default, any number. Write it with no fraction or exponent.
          type: integer
          minimum: 1
    Token:
      type: object
      additionalProperties: false
      required: [id, token, expires_at, scope, uses]
      properties:
        id: {type: string, description: Revokes it and names it in the audit log.}
        token: {type: string, pattern: "pst_[A-Za-z0-9]{32}$"}
        expires_at: {$ref: "shared.yaml#/components/schemas/Time"}
        scope:
          oneOf:
            - {$ref: "shared.yaml#/components/schemas/Scope"}
            - {type: "null"}
        uses: {type: [integer, "null"], minimum: 1}
    Session:
      type: object
      additionalProperties: false
      required:
        [id, agent, role, rules, role_rules, scopes, credentials, expires_at, paused, grants,
         unlisted]
      properties:
        id: {type: string}
        agent: {type: string}
        role: {type: [string, "null"]}
        rules: {$ref: "#/components/schemas/RuleSet"}
        role_rules:
          oneOf:
            - {$ref: "#/components/schemas/RuleSet"}
            - {type: "null"}
        scopes: {$ref: "shared.yaml#/components/schemas/Scopes"}
        credentials:
          type: array
          items: {$ref: "#/components/schemas/Credential"}
        expires_at: {$ref: "shared.yaml#/components/schemas/Time"}
        paused: {type: boolean}
        grants: {$ref: "shared.yaml#/components/schemas/Grants"}
        unlisted:
          description: What becomes of a request that no rule matches.
          type: string
          enum: [deny, ask]
    RuleSet:
      type: object
      additionalProperties: false
      required: [allow, ask, deny]
      properties:
        allow:
          description: Null for a role without `allow`, which lets pass what no rule matches.
          type: [array, "null"]
          items: {type: string}
        ask: {$ref: "shared.yaml#/components/schemas/Rules"}
        deny: {$ref: "shared.yaml#/components/schemas/Rules"}
    Credential:
      type: object
      additionalProperties: false
      required: [name, hosts, max_ttl]
      properties:
        name: {type: string}
        hosts: {$ref: "shared.yaml#/components/schemas/Rules"}
        max_ttl: {$ref: "shared.yaml#/components/schemas/Seconds"}

  headers:
    Postern-Error:
      description: The same code as the body's `error`.
      required: true
      schema: {type: string}
    Proxy-Status:
      description: As in RFC 9209.
      required: true
      schema: {type: string, pattern: "^postern; error="}
    Proxy-Authenticate:
      required: true
      schema: {type: string, pattern: "^Basic "}
    Retry-After:
      description: Seconds.
      required: true
      schema: {type: string, pattern: "^[0-9]+$"}

  responses:
    BadRequest:
      description: The body or a rule in it is not valid, or the client stopped sending too early.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [bad_request, client_closed]}}
    Forbidden:
      description: >-
        `not_allowed`: the credential is not granted, or `ttl` is over its `max_ttl`.
        `token_scope`: a rule reaches outside its hosts.
        `session_paused`: the operator has paused the session.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [not_allowed, token_scope, session_paused]}}
    SessionRequired:
      description: No live session has the proxy's password.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
        Proxy-Authenticate: {$ref: "#/components/headers/Proxy-Authenticate"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [session_required]}}
    BodyTooLarge:
      description: The body is over 256 KiB.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [too_large]}}
    RateLimited:
      description: The session is over a rate, or has as many tokens as `limits.tokens` allows.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
        Retry-After: {$ref: "#/components/headers/Retry-After"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [rate_limited]}}
    HeadTooLarge:
      description: The head is over `limits.head_size`.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [too_large]}}
    Unavailable:
      description: >-
        The broker does not answer, or cannot write the audit log or save the session. A revocation
        or narrowing that is not saved holds until a restart.
      headers:
        Postern-Error: {$ref: "#/components/headers/Postern-Error"}
        Proxy-Status: {$ref: "#/components/headers/Proxy-Status"}
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Refusal"
            properties: {error: {enum: [unavailable]}}
