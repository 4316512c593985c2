"""Add the credentials and the hosts of Amazon Bedrock and of Vertex AI to a login.

AWS's keys are copied once, so they must last for the agent's whole run. A metadata server is out of
reach without --allow-network.
"""

import configparser
import contextlib
import json
from pathlib import Path

from branchwise.agents.external.logins.base import FOLDER, Login, Settings, read, table

_AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "AccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "SecretAccessKey",
    "AWS_SESSION_TOKEN": "SessionToken",
}
_AWS_HOSTS = (
    "bedrock-runtime.{}.amazonaws.com", "bedrock.{}.amazonaws.com", "bedrock-mantle.{}.api.aws",
    "aws-external-anthropic.{}.api.aws",
)  # fmt: skip
_GOOGLE_KEY = "GOOGLE_APPLICATION_CREDENTIALS"
# The hosts, besides its own URLs, at which a kind of Google credentials is exchanged for a token.
_GOOGLE_TOKEN_HOSTS = {"service_account": ["www.googleapis.com"]}


async def bedrock(login: Login, profile: str = "", region: str = "", has_key: bool = False) -> None:
    """Give the agent one profile's keys as variables, and none of the files in ~/.aws."""
    profile = profile or login.first("AWS_PROFILE") or "default"
    section = profile if profile == "default" else f"profile {profile}"
    settings = table(_aws_file(login, "AWS_CONFIG_FILE", "config"), section)
    settings |= table(_aws_file(login, "AWS_SHARED_CREDENTIALS_FILE", "credentials"), profile)
    region = region or login.first("AWS_REGION", "AWS_REGION_NAME", "AWS_DEFAULT_REGION")
    login.variables["AWS_REGION"] = region = region or settings.get("region", "us-east-1")
    for each in {region, *map(login.first, login.named(r"ANTHROPIC_\w+_AWS_REGION"))} - {""}:
        login.reach(*(host.format(each) for host in _AWS_HOSTS))
    for name in login.named(r"AWS_ENDPOINT_URL(_BEDROCK\w*)?|AWS_BEDROCK_RUNTIME_ENDPOINT"):
        login.reach_by(name)
    login.take_paths("AWS_CA_BUNDLE")
    login.absent.append("AWS_PROFILE")  # which would be looked for in ~/.aws
    if has_key or login.first("AWS_BEARER_TOKEN_BEDROCK"):
        return login.take_keys("AWS_BEARER_TOKEN_BEDROCK")
    if not login.first("AWS_ACCESS_KEY_ID"):
        login.add(await _aws_keys(login, profile, settings))
    login.take_keys(*_AWS_KEYS)


async def _aws_keys(login: Login, profile: str, settings: Settings) -> Settings:
    if "aws_access_key_id" in settings and "role_arn" not in settings:
        return {name: settings.get(name.lower(), "") for name in _AWS_KEYS}
    # Only AWS's own program can resolve single sign-on, a role or a helper.
    chosen = ["--profile", profile] * (profile != "default")
    printed = await login.ask("aws", "configure", "export-credentials", *chosen)
    with contextlib.suppress(ValueError):
        return {name: table(json.loads(printed)).get(key, "") for name, key in _AWS_KEYS.items()}
    return {}


def _aws_file(login: Login, variable: str, name: str) -> Settings:
    def parse(text: str) -> Settings:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_string(text)
        except configparser.Error:
            raise ValueError from None
        return {section: dict(parser[section]) for section in parser.sections()}

    return read(Path(login.first(variable) or f"~/.aws/{name}").expanduser(), parse)


def vertex(login: Login, has_key: bool = False) -> None:
    """Allow each region's host, and give the agent the application default credentials."""
    named = login.named(r"CLOUD_ML_REGION|VERTEX_REGION_\w+|(GOOGLE_CLOUD|VERTEXAI)_LOCATION")
    login.reach("aiplatform.googleapis.com")
    for region in sorted({"us-east5", "us-central1", *map(login.first, named)} - {"", "global"}):
        is_single = "-" in region
        name = f"{region}-aiplatform" if is_single else f"aiplatform.{region}.rep"
        login.reach(f"{name}.googleapis.com")
    if has_key:
        return
    usual = Path(login.first("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
    file = Path(login.first(_GOOGLE_KEY) or usual / "application_default_credentials.json")
    if credentials := read(file):  # Google's refresh tokens do not rotate.
        login.put(f"{FOLDER}/google.json", credentials)
        login.variables[_GOOGLE_KEY] = str(login.folder / "google.json")
        login.keys.append(_GOOGLE_KEY)
        urls = map(credentials.get, ("token_uri", "token_url", "service_account_impersonation_url"))
        login.reach("oauth2.googleapis.com", *filter(None, urls))
        login.reach(*_GOOGLE_TOKEN_HOSTS.get(str(credentials.get("type")), ()))
