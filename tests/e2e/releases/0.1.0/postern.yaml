version: 1
credentials:
  api: {from: "store:api", hosts: [api.example.test], env: API_KEY}
  other: {from: "store:OTHER_KEY", hosts: [other.example.test], env: OTHER_KEY}
agents:
  coder:
    credentials: [api, other]
    allow: [api.example.test, other.example.test, open.example.test]
    deny: ["api.example.test/admin/**"]
roles:
  reader: {allow: ["GET *"]}
audit: {rotate: 2K, keep: 8K}
