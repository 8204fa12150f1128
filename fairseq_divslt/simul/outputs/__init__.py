"""What is made of a stream's events: timed words and sentences, printed text, SimulEval's logs, and subtitles."""
