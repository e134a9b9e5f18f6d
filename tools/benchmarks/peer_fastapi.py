"""sentence-transformers behind FastAPI, as its users serve it. The arguments are the model and the port."""

import sys
from typing import Any

import fastapi
import uvicorn
from sentence_transformers import SentenceTransformer

app = fastapi.FastAPI()


@app.post("/v1/embeddings")
def embed(request: dict[str, str]) -> Any:
    # A response of its own spares the peer FastAPI's slow walk over every number.
    return fastapi.responses.JSONResponse({"data": [{"embedding": model.encode(request["input"]).tolist()}]})


if __name__ == "__main__":
    model = SentenceTransformer(sys.argv[1], device="cpu")
    uvicorn.run(app, port=int(sys.argv[2]), access_log=False)
