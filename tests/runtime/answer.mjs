// Prints the logits that Transformers.js gives pairs of texts: node answer.mjs FOLDER DTYPE PAIRS_AS_JSON
import { createRequire } from "node:module";

const { AutoModelForSequenceClassification, AutoTokenizer, env } = createRequire(`${process.cwd()}/`)(
  "@huggingface/transformers",
);
const [folder, dtype, pairs] = process.argv.slice(2);
env.allowRemoteModels = false;
const tokenizer = await AutoTokenizer.from_pretrained(folder);
const model = await AutoModelForSequenceClassification.from_pretrained(folder, { dtype });
const [texts, seconds] = JSON.parse(pairs);
const { logits } = await model(tokenizer(texts, { text_pair: seconds, padding: true, truncation: true }));
console.log(JSON.stringify(logits.tolist()));
