//! Every secret here is made up. `|` stands for the end of an argument.

use super::{mask_arguments, mask_string, mask_text};

const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const DIGITS: &str = "0123456789";
const COMMIT: &str = "5f0b02c75b57c5855da9ae460ce51323ea669d8a";

fn masked(text: &str) -> String {
    let once = mask_string(&text.replace('|', "\0"));
    assert_eq!(mask_string(&once), once, "a reader masks again what the recorder has masked");
    once.replace('\0', "|")
}

fn drawn(random: &mut fastrand::Rng, alphabet: &str, len: usize) -> String {
    (0..len).map(|_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())])).collect()
}

#[test]
fn a_named_value_is_masked_whatever_it_looks_like() {
    for spelling in [
        "job|--hf_token|@|--max-tokens|9",
        "job|--api-key=@|db.password=@|lr=3",
        "job|--hfToken|@|--db-pass|@|--api-keys|@|--token|@",
        "job|--set=wandb.key=@|--opts|WANDB.KEY|@|+wandb.api_key=@",
        "job|model=x,api_key=@,n=2|AccountName=a;AccountKey=@;",
        "env|PGPASSWORD=@|AWS_SECRET_ACCESS_KEY=@|MY_TOKEN=@|job",
        "sh|-c|export HF_TOKEN=@; run --secret  @ z --token \\\n  @\nnext",
        "sh|-c|(cd x && PASSWORD='@' run) && X_KEY=\"@\" run",
        r#"job|{"api_key":"@", "n": 1}|{\"password\": \"@\"}|{password: @}"#,
        "curl|-H|Authorization: Bearer @|-H|X-Api-Key: @",
        "https://a.example/c?sv=2022&sig=@&n=1 https://b.example/d?X-Amz-Signature=@",
        r#"os.environ["HF_TOKEN"] = "@"; os.environ.setdefault('WANDB_API_KEY', '@')"#,
        r#"model = load("gpt2", api_key="@", password=b'@').cuda()"#,
        r#"system("PGPASSWORD=@ psql"); connect("host=db password=@ user=me")"#,
        "Command '['train', '--token', '@']' ran out of memory",
    ] {
        for secret in ["hunter", "123456", "p+4!s,s/w0rd"] {
            assert_eq!(masked(&spelling.replace('@', secret)), spelling.replace('@', "***"));
        }
    }
    assert_eq!(mask_arguments(["job", "--password", "two words", ""]), ["job", "--password", "***", ""]);
    assert_eq!(masked(r#"load(token="a1b2c3d4")"#), r#"load(token="***")"#);
}

#[test]
fn the_credentials_of_a_url_are_masked() {
    for (url, expected) in [
        ("https://me:pw@example.org/a@b", "https://***@example.org/a@b"),
        ("--db=redis://:pw@h:1,redis://u:pw@i:1", "--db=redis://***@h:1,redis://***@i:1"),
        ("postgresql://u:ab/cd@db/x", "postgresql://***@db/x"),
        ("postgresql://user:cutBeforeTheHo", "postgresql://user:***"),
        ("https://hooks.example/T0/B0/Zq8LmW2xVt5RbN7cKd4HsY9p", "https://hooks.example/T0/B0/***"),
    ] {
        assert_eq!(masked(url), expected);
    }
}

#[test]
fn the_body_of_a_private_key_is_masked() {
    let key = |body| format!("-----BEGIN EC PRIVATE KEY-----{body}-----END EC PRIVATE KEY----- next");
    assert_eq!(masked(&key("\nmade\nup==\n")), key("***"));
}

#[test]
fn a_nameless_token_is_masked_whole_and_when_cut_to_40_characters() {
    let base62 = format!("{LETTERS}{DIGITS}");
    let mut random = fastrand::Rng::with_seed(1);
    // A few in a thousand happen to read as words, or as a path.
    for (prefix, alphabet, len, most_missed) in [
        ("hf_", LETTERS, 34, 0),
        ("ghp_", &base62, 36, 0),
        ("AKIA", &LETTERS[..26], 16, 0),
        ("sk-proj-", &format!("{base62}-_"), 120, 10),
        ("eyJ", &format!("{base62}-_"), 90, 10),
        ("", "0123456789abcdef", 40, 1),
        ("", "0123456789abcdef", 32, 5),
        ("", &base62[26..], 32, 10),
        ("", &base62, 32, 5),
        ("", &format!("{base62}+/"), 40, 10),
        ("", &format!("{base62}-_"), 43, 10),
    ] {
        let is_missed = |_: &u32| {
            let token = format!("{prefix}{}", drawn(&mut random, alphabet, len));
            let key: String = format!("'{token}'").chars().take(40).collect();
            masked(&format!("login {token} && run")) != "login *** && run"
                || !masked(&format!("cache[{key}]")).starts_with("cache['***")
        };
        let missed = (0..1000).filter(is_missed).count();
        assert!(missed <= most_missed, "{missed} of {prefix:?} and {len} of {alphabet}");
    }
}

#[test]
fn ordinary_command_lines_stay_as_they_are() {
    for line in [
        "python|train.py|--max-tokens|9|--token-budget|4096|--tokenizer|gpt2|--lr=3e-4|--seed|12345678901234567890123456",
        "--model|meta-llama/Meta-Llama-3.1-8B-Instruct|TheBloke/Mixtral-8x7B-Instruct-v0.1-GPTQ|Qwen2.5-VL-72B-Instruct-AWQ",
        "--wrap|Qwen2VLForConditionalGeneration|XLMRobertaForTokenClassification|GPTNeoXJapaneseForCausalLM",
        "--pad_token|[PAD]|--eos-token=</s>|--text-key|content|--metric_key|eval/f1|--keys|a,b|--token|<s>",
        "--use-auth|train.py|--use_auth_token|True|--no-password|--key|/etc/ssl/server.key|--ssh-key|~/.ssh/id",
        "/home/me/.cache/huggingface/hub/models--gpt2/snapshots/#/model.safetensors|runs/#|#.ckpt",
        "--revision|#|--resume-run-id=#|git checkout #|org/model@#|sha256:#",
        "https://example.org/me/code/archive/#.zip|hf://datasets/org/name@main/train|docker://ubuntu:jammy/x",
        "tcp://127.0.0.1:29500|http://[::1]:8000/v1|s3://bucket/run-17/step_000100|http://host:${PORT}/a@b",
        "sh|-c|HF_TOKEN=$HF_TOKEN KEY=$(cat key) PWD=/home/me python hf_train_with_a_long_name.py sk-learn-baseline-2",
        "CUDA_VISIBLE_DEVICES=GPU-8932f937-d72c-4106-c12f-20bd9faed9f6|TOKENIZERS_PARALLELISM=false",
        "--name|llama3_8B_lr2e-5_bs128_ep3_LoRA_r16_2024-05-01T12-30-00|/mnt/NVMe0/A100x8/LLaMA2/SFTv2/ckpt1000",
        "/tmp/tmpk3j2h1x9/torchinductor_me/ab/cab5x7q2m4n6p3r5t7v2w4y6z3b5d7f2h4j6l3n5p7r2t4v6x3z5.py",
    ] {
        let line = line.replace('#', COMMIT);
        assert_eq!(masked(&line), line);
    }
}

#[test]
fn ordinary_source_lines_keys_and_errors_stay_as_they_are() {
    for line in [
        "key = self.k_proj(hidden).view(b, t, h, d)",
        "next_token = torch.argmax(logits[:, -1], dim=-1); token = tokens[i].cuda()",
        "out = attention(query=q, key=k, value=v); best = sorted(beams, key=lambda b: b.score)",
        "query=query_states, key=key_states,",
        r#"batch = {key: value.cuda() for key, value in batch.items() if key != "labels"}"#,
        r#"cache[key] = {"key": k.clone(), "token": token, "value": v}"#,
        r#"x = load(key="input_ids", pad_token="[PAD]", token=hf_token, api_key=args.api_key)"#,
        r#"api_key=os.environ["OPENAI_API_KEY"],"#,
        r#"if key == "layer1.weight": secret = torch.randn(4096, 4096, device="cuda:0")"#,
        "def embed(token: int, password: str) -> Tensor: return table[0x7f3a2c000000 + 1_000_000]",
        "model = AutoModelForSequenceClassification.from_pretrained(name, torch_dtype=torch.bfloat16)",
        "CHECK(!cuMemAllocFromPoolAsync(&key, 4 * MIB, pool, CU_STREAM_PER_THREAD));",
        "cudnnGetConvolutionBackwardDataAlgorithm_v7(h); cublasGemmStridedBatchedEx(h); nn.ConvTranspose2d(3, 3, 1)",
        "outputs['base_model.model.model.layers.31.self_attn.q_proj.lora_A']['n01440764_10026.JPEG']",
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has 15.77 GiB; 7.88 GiB allowed; Of the allocated \
         memory, see (https://pytorch.org/docs/stable/notes/cuda.html#environment-variables)",
        "größe = 模型(键=\"值\")",
    ] {
        assert_eq!(masked(line), line);
    }
}

#[test]
fn any_text_keeps_its_encoding_and_its_arguments() {
    let parts: Vec<&str> =
        "key --token PASSWORD Bearer :// https = : , ( ) \" ' \\ \n \0 é @ / - . f hf_ x7x7x7x7x7x7x7x7 \
                            -BEGIN PRIVATE KEY-----"
            .split(' ')
            .chain([" "])
            .collect();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..12)).map(|_| parts[random.usize(..parts.len())]).collect();
        let masked = String::from_utf8(mask_text(text.as_bytes())).expect(&text);
        assert_eq!(masked.matches('\0').count(), text.matches('\0').count(), "{text:?}");
    }
}
