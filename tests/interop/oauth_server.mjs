// oidc-provider on a free port of loopback. Usage: node oauth_server.mjs PEER_DIRECTORY CLIENT_SECRET
import { createServer } from 'node:http';
import { pathToFileURL } from 'node:url';

const [peer, secret] = process.argv.slice(2);
const library = pathToFileURL(`${peer}/node_modules/oidc-provider/lib/index.js`);
const { default: Provider } = await import(library);

const service = (id, method) => ({
  client_id: id, client_secret: secret, token_endpoint_auth_method: method,
  grant_types: ['client_credentials'], response_types: [], redirect_uris: [],
});

const server = createServer().listen(0, '127.0.0.1', () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [
      service('basic', 'client_secret_basic'),
      service('post', 'client_secret_post'),
      {
        client_id: 'public', application_type: 'native', token_endpoint_auth_method: 'none',
        grant_types: ['authorization_code', 'refresh_token',
          'urn:ietf:params:oauth:grant-type:device_code'],
        redirect_uris: ['http://127.0.0.1/callback'],
      },
    ],
    scopes: ['openid', 'offline_access', 'invoices'],
    features: {
      clientCredentials: { enabled: true },
      deviceFlow: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: 'invoices' }),
      },
      introspection: { enabled: true, allowedPolicy: () => true },
    },
    pkce: { required: () => true },
    rotateRefreshToken: true,
  });
  server.on('request', provider.callback());
  console.log(`listening on ${issuer}`);
});
