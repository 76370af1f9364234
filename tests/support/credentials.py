"""Made-up credentials as tool output shows them. They are random, and made at run time."""

import base64
import json
import random
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def everyday_credentials(seed):
    """By name: a text, and the secret in it."""
    chance = random.Random(seed)

    def noise(length, alphabet=ALPHANUMERIC):
        return "".join(chance.choices(alphabet, k=length))

    def hexa(length):
        return noise(length, "0123456789abcdef")

    def safe(length):
        return noise(length - 1, ALPHANUMERIC + "_-") + "A"

    def encoded(content):
        return base64.b64encode(content).decode()

    def part(fields):
        return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")

    jwt = f"{part({'alg': 'HS256'})}.{part({'sub': noise(12), 'role': 'admin'})}.{safe(43)}"
    chosen = f"{chance.choice(['Winter', 'Lisbon', 'Otter'])}{noise(4, string.digits)}!"
    digits = noise(12, string.digits)
    forms = {
        "OpenAI project key": ("Use {}.", f"sk-proj-{safe(74)}T3BlbkFJ{safe(74)}"),
        "OpenAI old key": ("Use {}.", f"sk-{noise(48)}"),
        "Anthropic key": ("x-api-key: {}", f"sk-ant-api03-{safe(94)}A"),
        "Anthropic access token": ('{{"accessToken":"{}"}}', f"sk-ant-oat01-{safe(95)}"),
        "Anthropic refresh token": ("Got {}", f"sk-ant-ort01-{safe(95)}"),
        "OpenRouter": ("Use {}", f"sk-or-v1-{hexa(64)}"),
        "DeepSeek": ("Use {}", f"sk-{hexa(32)}"),
        "Groq": ("Use {}", f"gsk_{noise(52)}"),
        "xAI": ("Use {}", f"xai-{noise(80)}"),
        "Perplexity": ("Use {}", f"pplx-{noise(48)}"),
        "Hugging Face": ("login --token {}", f"hf_{noise(34, string.ascii_letters)}"),
        "Mistral": ("export MISTRAL_API_KEY={}", noise(32)),
        "Cohere": ('co = Client(api_key="{}")', noise(40)),
        "Together": ("TOGETHER_API_KEY='{}'", hexa(64)),
        "Azure OpenAI": ('curl -H "api-key: {}"', hexa(32)),
        "Google key": ("https://maps.invalid/api?key={}", f"AIza{noise(35)}"),
        "Google client secret": ("Secret {}", f"GOCSPX-{safe(28)}"),
        "Google access token": ("$ gcloud auth print-access-token\n{}", f"ya29.a0{safe(160)}"),
        "Google refresh token": ("Got {}", f"1//0g{safe(98)}"),
        "GitHub token": ("Use {}", f"ghp_{noise(36)}"),
        "GitHub OAuth": ("    oauth_token: {}", f"gho_{noise(36)}"),
        "GitHub fine-grained": ("Use {}", f"github_pat_11{noise(20)}_{noise(59)}"),
        "GitLab": ("Use {}", f"glpat-{noise(20)}"),
        "AWS key": ("aws_access_key_id = {}", f"AKIA{noise(16, string.ascii_uppercase)}"),
        "AWS secret": ("aws_secret_access_key = {}", encoded(chance.randbytes(30))),
        "AWS prompt": ("AWS Secret Access Key [None]: {}", noise(40)),
        "AWS session": ('"SessionToken": "{}",', encoded(chance.randbytes(300))),
        "Azure storage": ("AccountName=a;AccountKey={};Port=1", encoded(chance.randbytes(64))),
        "Slack token": ("Use {}", f"xoxb-{digits}-{digits}7-{noise(24)}"),
        "Stripe key": ("Use {}", f"sk_live_{noise(24)}"),
        "Stripe webhook": ("Your signing secret is {}", f"whsec_{noise(32)}"),
        "SendGrid": ("Use {}", f"SG.{noise(22)}.{noise(43)}"),
        "Twilio": ("TWILIO_AUTH_TOKEN={}", hexa(32)),
        "npm": ("//packages.invalid/:_authToken={}", f"npm_{noise(36)}"),
        "Docker login": ('{{"auths": {{"a": {{"auth": "{}"}}}}}}', encoded(noise(24).encode())),
        "private key": (
            "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
            f"{noise(70)}\n{noise(70)}",
        ),
        "private key, cut short": ("-----BEGIN PRIVATE KEY-----\n{}", noise(64)),
        "WireGuard": ("PrivateKey = {}", encoded(chance.randbytes(32))),
        "JWT": ("Cookie: session={}", jwt),
        "bearer header": ("> Authorization: Bearer {}", noise(40)),
        "bearer header in JSON": ('{{"Authorization": "Bearer {}"}}', hexa(40)),
        "basic header": ("authorization: Basic {}", encoded(f"app:{noise(12)}".encode())),
        "Postgres URL": ("postgres://app:{}@db.invalid/prod", noise(12)),
        "Redis URL": ("redis://:{}@cache.invalid", noise(9)),
        "MongoDB URL": ("mongodb+srv://app:{}@db.invalid/a", chosen),
        "SMTP URL": ("smtp://app@mail.invalid:{}@mail.invalid", f"2024#{noise(9)}"),
        "JDBC": ("jdbc:mysql://db.invalid/a?user=app&password={}&ssl=true", noise(14)),
        "ADO.NET": ("Server=db;User Id=app;Password={};", chosen),
        "ODBC": ("Driver=x;Uid=app;Pwd={};", noise(14)),
        "libpq": ("host=db user=app password={} sslmode=require", chosen),
        ".netrc": ("machine api.invalid\n  login app\n  password {}\n", noise(16)),
        ".env password": ("DB_PASSWORD={}\r\nDB_PORT=5432", noise(20)),
        ".env chosen password": ("SMTP_PASS={}", chosen),
        ".env passphrase": ("ADMIN_PASSWORD={}", "maple-otter-window-river"),
        ".env quoted secret": ('JWT_SECRET="{}"', hexa(64)),
        ".env token in a diff": ("+SERVICE_TOKEN={}", safe(43)),
        "Django": ("SECRET_KEY = '{}'", noise(50, string.ascii_lowercase + "0123456789!@#%^&*(-_")),
        "Rails": ("  secret_key_base: {}", hexa(128)),
        "YAML password": ("database:\n  password: {}\n", chosen),
        "YAML token": ("users:\n- user:\n    token: {}\n", noise(48)),
        "Kubernetes env": ("- name: DB_PASSWORD\n  value: {}\n", noise(16)),
        "JSON password": ('{{"user": "app", "password": "{}"}}', chosen),
        "JSON client secret": ('{{"clientSecret":"{}"}}', f"{noise(3)}8Q~{safe(34)}"),
        "JSON API key": ('{{"apiKey": "{}"}}', "-".join(map(hexa, (8, 4, 4, 4, 12)))),
        "command option": ("mysql --user=app --password={} shop", noise(12)),
        ".pgpass": ("db.invalid:5432:shop:app:{}", noise(16)),
        "curl login": ("curl -u app:{} https://api.invalid", noise(16)),
        "PHP constant": ("define('DB_PASSWORD', '{}');", f"{noise(9)}7"),
        "Python's environment": ("os.environ['DB_PASSWORD'] = '{}'", f"{noise(9)}7"),
        "Dockerfile": ("ENV DB_PASSWORD {}", f"{noise(9)}7"),
        "name and value": ('{{"name":"DB_PASSWORD","value":"{}"}}', f"{noise(9)}7"),
        "redis.conf": ("port 6379\nrequirepass {}", f"{noise(9)}7"),
        "mysql option": ("mysql -h db -u app -p{} shop", chosen),
        "quoted option": ("sshpass -p '{}' ssh app@db.invalid", f"{noise(5)} {noise(5)}"),
        "long option": ("deploy --password {} --now", chosen),
        "redis-cli": ("redis-cli -h db -a {} ping", noise(12)),
        "docker login": ("docker login -u app -p {} registry.invalid", noise(12)),
        "SQL user": ("CREATE USER app WITH PASSWORD '{}';", chosen),
        "SQL identified by": ("alter user 'app'@'%' identified by '{}';", f"{noise(5)};{noise(5)}"),
        "XML element": ("<server><password>{}</password></server>", chosen),
        "XML attribute": ('<add key="DbPassword" value="{}"/>', chosen),
        "session cookie": ("Cookie: theme=dark; sessionid={}; a=1", noise(32)),
        "set cookie": ("< set-cookie: connect.sid={}; Path=/", f"s%3A{noise(32)}"),
        "age key": ("# created\n{}", f"AGE-SECRET-KEY-1{noise(58, 'QPZRY9X8GF2TVDW0S3JN54KH')}"),
        ".env with punctuation": ("PASSWORD={}\nPORT=1", f"Xy7k;Z{noise(2)}9,`a'b"),
        ".env with spaces": ('DB_PASSWORD="{}"', f"maple otter {noise(6)}4"),
        "YAML with punctuation": ("db:\n  password: {}\n", f"a8,{noise(9)}"),
        "XML section": ("<password><![CDATA[{}]]></password>", f"<{noise(9)}"[::-1]),
        "found in .pgpass": ("/home/app/.pgpass:db:5432:shop:app:{}", noise(9)),
        "command on two lines": ("mysql -u root \\\n  -p{} shop", noise(11)),
        "password in a sentence": ("The password is {}", chosen),
    }
    return {name: (form.format(secret), secret) for name, (form, secret) in forms.items()}
