"""Prints, as JSON, 35 command lines that carry the made-up secret argv[1]."""

import json
import sys

SECRET = sys.argv[1]
JOB = ["python", "job.py"]

OPTIONS = [
    ["--hf_token", SECRET],
    [f"--api-key={SECRET}"],
    [f"wandb.key={SECRET}"],
    [f"+wandb.api_key={SECRET}"],
    ["--hub_token", f"hf_{SECRET}"],
    [f"postgresql://u:{SECRET}@db/x"],
    [f"--db=redis://:{SECRET}@h:1"],
    ["--model_args", f"pretrained=meta/llama,token=hf_{SECRET}"],
    ["--model_args", f"model=x,api_key={SECRET},n=2"],
    [f"--set=wandb.key={SECRET}"],
    ["--opts", "WANDB.KEY", SECRET],
    ["--config", f'{{"hf_token": "hf_{SECRET}"}}'],
    ["--config", f'{{"api_key":"{SECRET}"}}'],
    ["--header", f"Authorization: Bearer {SECRET}"],
    ["--data", f"https://b.example/d.tar?X-Amz-Expires=60&X-Amz-Signature={SECRET}"],
    ["--data", f"https://a.example/c?sv=2022&sig={SECRET}"],
    ["--url", f"https://h.example/f?token={SECRET}"],
    ["--hfToken", SECRET],
    ["--db-pass", SECRET],
    ["--api-keys", SECRET],
    ["--slack-webhook", f"https://hooks.example/services/T0/B0/{SECRET}"],
    ["--conn", f"AccountName=a;AccountKey={SECRET};"],
    ["--db", f"postgresql://u:ab/{SECRET}@db/x"],
]
VARIABLES = ["WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"]
SCRIPTS = [
    f"export HF_TOKEN={SECRET}; python job.py",
    f"HF_TOKEN='hf_{SECRET}' python job.py",
    f"cd .\nexport WANDB_API_KEY={SECRET}\npython job.py",
    f"\nexport OMP_NUM_THREADS=1\nHF_TOKEN=hf_{SECRET}\npython job.py",
    f"set -e\nHF_TOKEN=hf_{SECRET} python job.py",
    f"true login --token hf_{SECRET}\npython job.py",
    f"python job.py --token  {SECRET}",
    f"python job.py --token \\\n  {SECRET}",
    f"true wandb login {SECRET} && python job.py",
]

commands = [JOB + options for options in OPTIONS]
commands += [["env", f"{name}={SECRET}", *JOB] for name in VARIABLES]
commands += [["bash", "-c", script] for script in SCRIPTS]
print(json.dumps(commands))
