"""Presidio's own analyzer behind its service's `/analyze`. With a blank language model it finds no names."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import spacy
from presidio_analyzer import AnalyzerEngine, AnalyzerRequest
from presidio_analyzer.nlp_engine import SpacyNlpEngine

language = SpacyNlpEngine()
language.nlp = {"en": spacy.blank("en")}
engine = AnalyzerEngine(nlp_engine=language)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = AnalyzerRequest(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        found = engine.analyze(
            asked.text, asked.language, asked.entities, score_threshold=asked.score_threshold
        )
        self.send_response(200 if self.path == "/analyze" else 404)
        self.end_headers()
        self.wfile.write(json.dumps([it.to_dict() for it in found]).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("ready", file=sys.stderr, flush=True)
server.serve_forever()
