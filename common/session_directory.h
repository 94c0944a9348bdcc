/* The names in a session's directory, which the broker and `serve` fill and `postern enter` reads.
 */
#pragma once

#define DIRECTORY_SOCKET "postern.sock"
#define DIRECTORY_BUNDLE "postern-ca.pem"
#define DIRECTORY_JAVA_STORE "postern-ca.jks"
#define DIRECTORY_NOTE "postern-session.json" /* see cli/serve/declared.h */
